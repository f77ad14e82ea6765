/* The calls that CUDA and HIP have in common. The including file defines NAME to pick its names. */
/* clang-format off */
int NAME(cuInit, hipInit)(unsigned flags) { return model_gpu_count() ? model_plain(__func__) : NO_DEVICE; }
int NAME(cuDeviceGetCount, hipGetDeviceCount)(int *count) { *count = model_gpu_count(); return model_plain(__func__); }
int NAME(cuDeviceGet, hipDeviceGet)(int *device, int ordinal) { *device = ordinal; return model_plain(__func__); }
int NAME(cuDeviceGetName, hipDeviceGetName)(char *name, int size, int device) { snprintf(name, (size_t)size, "Stand-in \"%d\"", device); return model_plain(__func__); }
int NAME(cuDeviceTotalMem_v2, hipDeviceTotalMem)(size_t *bytes, int device) { *bytes = (size_t)standin_state()->device_capacity; return model_plain(__func__); }

int NAME(cuMemAlloc_v2, hipMalloc)(void **memory, size_t bytes) { return model_create(__func__, DEVICE_MEMORY, bytes, memory); }
int NAME(cuMemHostAlloc, hipHostMalloc)(void **memory, size_t bytes, unsigned flags) { return model_create(__func__, HOST_MEMORY, bytes, memory); }
int NAME(cuMemAllocManaged, hipMallocManaged)(void **memory, size_t bytes, unsigned flags) { return model_create(__func__, MANAGED_MEMORY, bytes, memory); }
int NAME(cuMemHostRegister_v2, hipHostRegister)(void *memory, size_t bytes, unsigned flags) { return model_create(__func__, REGISTERED_MEMORY, bytes, &memory); }
int NAME(cuMemFree_v2, hipFree)(void *memory) { return model_destroy(__func__, DEVICE_MEMORY, MANAGED_MEMORY, memory); }
int NAME(cuMemFreeHost, hipHostFree)(void *memory) { return model_destroy(__func__, HOST_MEMORY, 0, memory); }
int NAME(cuMemHostUnregister, hipHostUnregister)(void *memory) { return model_destroy(__func__, REGISTERED_MEMORY, 0, memory); }

int NAME(cuStreamCreate, hipStreamCreateWithFlags)(void **stream, unsigned flags) { return model_create(__func__, STREAM, flags, stream); }
int NAME(cuStreamDestroy_v2, hipStreamDestroy)(void *stream) { return model_destroy(__func__, STREAM, 0, stream); }
int NAME(cuStreamSynchronize, hipStreamSynchronize)(void *stream) { return model_synchronize(__func__, stream); }
int NAME(cuStreamQuery, hipStreamQuery)(void *stream) { return model_stream_query(__func__, stream); }
int NAME(cuStreamWaitEvent, hipStreamWaitEvent)(void *stream, void *event, unsigned flags) { return model_wait(__func__, stream, event); }
int NAME(cuEventCreate, hipEventCreateWithFlags)(void **event, unsigned flags) { return model_create(__func__, EVENT, flags, event); }
int NAME(cuEventDestroy_v2, hipEventDestroy)(void *event) { return model_destroy(__func__, EVENT, 0, event); }
int NAME(cuEventRecord, hipEventRecord)(void *event, void *stream) { return model_record(__func__, event, stream); }
int NAME(cuEventQuery, hipEventQuery)(void *event) { return model_query(__func__, event); }
int NAME(cuEventElapsedTime, hipEventElapsedTime)(float *ms, void *from, void *to) { return model_interval(__func__, ms, from, to); }

int NAME(cuModuleUnload, hipModuleUnload)(void *module) { return model_destroy(__func__, MODULE, 0, module); }
int NAME(cuModuleGetFunction, hipModuleGetFunction)(void **function, void *module, const char *name) { *function = module; return model_plain(__func__); }
int NAME(cuLaunchKernel, hipModuleLaunchKernel)(void *function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared, void *stream, void **arguments, void **extra)
{
    return x && y && z && (uint64_t)x * block_x <= UINT32_MAX && y <= UINT16_MAX ? model_launch(__func__, stream, NULL) : INVALID_VALUE;
}

int NAME(cuStreamIsCapturing, hipStreamIsCapturing)(void *stream, int *status) { return model_capturing(__func__, stream, status); }
int NAME(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode)(int *mode) { return model_exchange_mode(mode); }
int NAME(cuStreamBeginCapture_v2, hipStreamBeginCapture)(void *stream, int mode) { return model_capture_begin(__func__, stream); }
int NAME(cuStreamEndCapture, hipStreamEndCapture)(void *stream, void **graph) { return model_capture_end(__func__, stream, graph); }
int NAME(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags)(void **executable, void *graph, unsigned long long flags) { return model_instantiate(__func__, executable, graph); }
int NAME(cuGraphDestroy, hipGraphDestroy)(void *graph) { return model_destroy(__func__, GRAPH, 0, graph); }
int NAME(cuGraphExecDestroy, hipGraphExecDestroy)(void *executable) { return model_destroy(__func__, GRAPH, 0, executable); }
int NAME(cuGraphLaunch, hipGraphLaunch)(void *executable, void *stream) { return model_launch(__func__, stream, executable); }
/* clang-format on */
