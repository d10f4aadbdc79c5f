/* A stand-in for libamdhip64, which HIP's own header holds to the real signatures.
 *
 * It cannot run a code object. It checks the launch of the kernel in one-kernel.txt, and works that
 * convolution out itself. HIP_FAULT names a way to go wrong. */
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { N = 2, C = 3, K = 6, PIXELS = 4 * 5 };
static char module_handle, function_handle;

static int fault(const char *name) {
  const char *chosen = getenv("HIP_FAULT");
  return chosen && !strcmp(chosen, name);
}

const char *hipGetErrorName(hipError_t error) {
  return error == hipErrorIllegalAddress ? "hipErrorIllegalAddress"
         : error == hipErrorInvalidImage ? "hipErrorInvalidImage"
         : error == hipErrorOutOfMemory  ? "hipErrorOutOfMemory"
                                         : "hipErrorInvalidValue";
}

hipError_t hipGetDeviceCount(int *count) {
  *count = 1;
  return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
  const Elf64_Ehdr *header = image;
  *module = (hipModule_t)&module_handle;
  return header->e_type == ET_DYN && header->e_machine == EM_AMDGPU && !fault("image")
             ? hipSuccess
             : hipErrorInvalidImage;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
  *function = (hipFunction_t)&function_handle;
  return module == (hipModule_t)&module_handle && !strcmp(name, "conv") ? hipSuccess
                                                                        : hipErrorInvalidValue;
}

/* A device's pointer is useless to the host, so that a copy in the wrong direction crashes. */
static void *flipped(const void *pointer) { return (void *)((size_t)pointer ^ (size_t)1 << 62); }

hipError_t hipMalloc(void **pointer, size_t size) {
  *pointer = flipped(malloc(size));
  return fault("memory") ? hipErrorOutOfMemory : hipSuccess;
}

hipError_t hipMemcpy(void *to, const void *from, size_t size, hipMemcpyKind kind) {
  memcpy(kind == hipMemcpyHostToDevice ? flipped(to) : to,
         kind == hipMemcpyDeviceToHost ? flipped(from) : from, size);
  return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned shared, hipStream_t stream,
                                 void **arguments, void **extra) {
  /* With --shapes runtime, the grid has a row for each filter, and the sizes follow the tensors. */
  int is_shaped = grid_y == 1 ? grid_x == (N * K * PIXELS + 63) / 64
                              : grid_x == 1 && grid_y == K && *(short *)arguments[3] == K &&
                                    *(short *)arguments[4] == C && *(long *)arguments[5] == N;
  if (function != (hipFunction_t)&function_handle || !is_shaped || block_x != 64 ||
      grid_z * block_y * block_z != 1 || shared || stream || extra)
    return hipErrorInvalidValue;
  if (fault("busy")) return hipErrorOutOfMemory;
  const float *filter = flipped(*(void **)arguments[0]), *input = flipped(*(void **)arguments[1]);
  float *output = flipped(*(void **)arguments[2]);
  for (int i = 0; i < N * K * PIXELS && !fault("idle"); i++) {
    output[i] = i == 7 && fault("wrong");
    for (int c = 0; c < C; c++)
      output[i] += filter[i / PIXELS % K * C + c] *
                   input[(i / PIXELS / K * C + c) * PIXELS + i % PIXELS];
  }
  if (fault("stray")) output[-1] = 0;
  return hipSuccess;
}

hipError_t hipDeviceSynchronize(void) {
  if (fault("abort")) abort();
  if (fault("hang")) pause();
  return fault("address") ? hipErrorIllegalAddress : hipSuccess;
}
