int NotBuilt;
