#include <stdio.h>

#include "../include/Dialect.h"

int main(void) { return puts("first") < 0; }
