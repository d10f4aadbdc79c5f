#include <unistd.h>

#include "Options.h"

int main(int argc, char **argv) {
  char *words[256] = {"llc", Loads, Waits};
  for (int i = 1; i < argc; i++)
    words[i + 2] = argv[i];
  return execv(REAL_TOOLS "/llc", words);
}
