typedef int Type;
