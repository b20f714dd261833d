/* Stands in for NVIDIA's driver. Its functions are checked against the real cuda.h when it is compiled.
 *
 * A block's threads are coroutines. Each runs alone up to a barrier, in rising order in one block and falling
 * order in the next, so a missing barrier gives wrong numbers. */
#include <cuda.h>
#include <stdint.h>
#include <stdio.h>
#include <ucontext.h>

enum { DEVICES = 2, MOST_THREADS = 1024, STACK = 1 << 17, MOST_TOUCHES = 1 << 18 };
typedef void (*Kernel)(void **arguments);

/* Set and read by the tests. */
Kernel (*host_code_of)(const char *ptx);
int64_t launches, last_stream, last_device, depth, touch_count, next_status, capturing;
int64_t touches[MOST_TOUCHES][4]; /* block, thread, how many the thread made before, address */

static struct { Kernel kernel; int64_t device; } modules[256];
static int module_count, started, block, thread, finished[MOST_THREADS], made[MOST_THREADS];
static int64_t contexts[8];
static ucontext_t scheduler, threads[MOST_THREADS];
static char stacks[MOST_THREADS][STACK];
static Kernel running;
static void **given;

int thread_index(void) { return thread; }
int block_index(void) { return block; }
void barrier(void) { swapcontext(&threads[thread], &scheduler); }
void touch(void *address) {
    if (touch_count == MOST_TOUCHES) return;
    int64_t *record = touches[touch_count++];
    record[0] = block, record[1] = thread, record[2] = made[thread]++, record[3] = (int64_t)address;
}
static void run_thread(void) { running(given), finished[thread] = 1; }

CUresult cuInit(unsigned flags) { return started = 1, flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : 0;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return !started ? CUDA_ERROR_NOT_INITIALIZED : ordinal < DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return *context = (CUcontext)((1LL << 40) + device), CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) { return contexts[depth++] = (int64_t)context - (1LL << 40), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) { return *context = 0, depth-- ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    *status = capturing && capturing == (int64_t)stream ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return depth ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
    if (count != 2 || options[0] != CU_JIT_ERROR_LOG_BUFFER || options[1] != CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    if (!*(const char *)image) return snprintf(values[0], (size_t)values[1], "Missing .version"), CUDA_ERROR_INVALID_PTX;
    modules[module_count].kernel = host_code_of(image), modules[module_count].device = contexts[depth - 1];
    return *module = (CUmodule)(intptr_t)++module_count, CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return *function = (CUfunction)module, __builtin_strcmp(name, "kernel") ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned count,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments,
                        void **extra) {
    intptr_t module = (intptr_t)function - 1;
    if (next_status) return (CUresult)next_status;
    if (!depth || contexts[depth - 1] != modules[module].device) return CUDA_ERROR_INVALID_HANDLE;
    if (!blocks || grid_y * grid_z * block_y * block_z != 1 || shared || extra) return CUDA_ERROR_INVALID_VALUE;
    launches++, last_stream = (int64_t)stream, last_device = contexts[depth - 1], touch_count = 0;
    running = modules[module].kernel, given = arguments;
    for (block = 0; block < (int)blocks; block++) {
        for (thread = 0; thread < (int)count; thread++) {
            getcontext(&threads[thread]);
            threads[thread].uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK};
            threads[thread].uc_link = &scheduler;
            makecontext(&threads[thread], run_thread, 0);
            finished[thread] = made[thread] = 0;
        }
        for (unsigned done = 0; !done;) {
            for (unsigned turn = 0; turn < count; turn++) {
                thread = (int)(block % 2 ? count - 1 - turn : turn);
                swapcontext(&scheduler, &threads[thread]);
                done += (unsigned)finished[thread];
            }
            if (done && done != count) return CUDA_ERROR_LAUNCH_FAILED; /* a barrier that only some reach */
        }
    }
    return CUDA_SUCCESS;
}
