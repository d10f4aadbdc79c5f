extern char *Loads, *Waits;
