char *Loads = "-amdgpu-scalarize-global-loads=true";
