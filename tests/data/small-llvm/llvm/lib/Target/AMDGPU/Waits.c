char *Waits = "-amdgpu-waitcnt-forcezero=false";
