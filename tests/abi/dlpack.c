/* Pumice's declarations of DLPack, beside the real ones. tests/package compiles it. */
#include <ATen/dlpack.h>

#include "bindings/python/native/dlpack_abi.h"
#include "tests/abi/same.h"

SAME(DL_MAJOR_VERSION, DLPACK_MAJOR_VERSION);
SAME(DL_CPU, kDLCPU);
SAME(DL_CUDA, kDLCUDA);
SAME(DL_CUDA_HOST, kDLCUDAHost);
SAME(DL_CUDA_MANAGED, kDLCUDAManaged);
SAME(DL_ROCM, kDLROCM);
SAME(DL_ROCM_HOST, kDLROCMHost);
SAME(DL_INT, kDLInt);
SAME(DL_UINT, kDLUInt);
SAME(DL_FLOAT, kDLFloat);
SAME(DL_BFLOAT, kDLBfloat);
SAME(DL_COMPLEX, kDLComplex);
SAME(DL_E4M3, kDLFloat8_e4m3fn);
SAME(DL_E4M3_FNUZ, kDLFloat8_e4m3fnuz);
SAME(DL_E5M2, kDLFloat8_e5m2);
SAME(DL_E5M2_FNUZ, kDLFloat8_e5m2fnuz);

SAME(sizeof(struct dl_tensor), sizeof(DLTensor));
SAME_MEMBER(struct dl_tensor, device.type, DLTensor, device.device_type);
SAME_MEMBER(struct dl_tensor, device.number, DLTensor, device.device_id);
SAME_MEMBER(struct dl_tensor, rank, DLTensor, ndim);
SAME_MEMBER(struct dl_tensor, type.code, DLTensor, dtype.code);
SAME_MEMBER(struct dl_tensor, type.bits, DLTensor, dtype.bits);
SAME_MEMBER(struct dl_tensor, type.lanes, DLTensor, dtype.lanes);
SAME_MEMBER(struct dl_tensor, shape, DLTensor, shape);
SAME_MEMBER(struct dl_tensor, strides, DLTensor, strides);
SAME_MEMBER(struct dl_tensor, byte_offset, DLTensor, byte_offset);
SAME_MEMBER(struct dl_managed, context, DLManagedTensor, manager_ctx);
SAME_MEMBER(struct dl_managed, release, DLManagedTensor, deleter);
SAME_MEMBER(struct dl_versioned, tensor, DLManagedTensorVersioned, dl_tensor);
SAME_MEMBER(struct dl_exchange, describe, DLPackExchangeAPI, dltensor_from_py_object_no_sync);
SAME_MEMBER(struct dl_exchange, current_stream, DLPackExchangeAPI, current_work_stream);
