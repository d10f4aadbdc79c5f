#include <stdio.h>

int main(void) { return puts("first") < 0; }
