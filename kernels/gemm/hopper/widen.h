/* 8-bit weights, as the kernel's A, times halves. wgmma has no such product, but takes A from
 * registers, so each warp reads its 16 rows out of the stage and widens them exactly. */
#pragma once

#include "kernels/gemm/hopper/pipeline.h"
#include "kernels/nvidia/packed.h"

/* In f16 a byte goes under the exponent of 1,024. bf16 has room there for only 7 bits, so the sign
 * chooses between taking 128 away and taking 256. */
PUMICE_INLINE uint32_t pair_from_i8(uint32_t codes)
{
    const uint32_t both = 0x10001;
    if (B_TYPE == PUMICE_F16)
        return fma_pair(B_TYPE, permute_bytes(codes ^ 0x8080U, 0x64, 0x4140), 0x3c00 * both,
                        0xe480 * both);
    uint32_t spread = permute_bytes(codes, 0x43, 0x4140);
    return fma_pair(B_TYPE, spread & 0xff80 * both, 0xbf80 * both, spread & 0xff7f * both);
}

PUMICE_INLINE uint32_t widen_pair(uint32_t codes)
{
    if (TYPE == PUMICE_I8)
        return pair_from_i8(codes);
    uint32_t in_f16 = f16_pair_from_e4m3((uint16_t)codes);
    if (B_TYPE == PUMICE_F16)
        return in_f16;
    pumice_f32x2 values = pumice_unpack_pair(PUMICE_F16, in_f16);
    return pumice_pack_pair(B_TYPE, values.x, values.y);
}

/* The lane's four pairs of codes in a step of 16 k. `rows` is the address of the warp's first row.
 */
PUMICE_INLINE pumice_u32x4 load_step(uint32_t rows, uint32_t lane, uint32_t step)
{
    uint32_t first =
        rows + (lane / 4 * HOPPER_SWIZZLE_BYTES + (step ^ lane / 4) * 16 + lane % 4 * 2);
    pumice_u32x4 codes;
    PUMICE_UNROLL
    for (uint32_t i = 0; i < 4; i++) {
        uint32_t pair; /* in C, it would be cut to 16 bits once more */
        __asm__ volatile("ld.shared.u16 %0, [%1];"
                         : "=r"(pair)
                         : "r"(first + i % 2 * 8 * HOPPER_SWIZZLE_BYTES + i / 2 * 8));
        codes[i] = pair;
    }
    return codes;
}

PUMICE_INLINE pumice_u32x4 widen_step(pumice_u32x4 codes)
{
    _Static_assert(!WIDENS || TYPE == PUMICE_I8 || TYPE == PUMICE_E4M3,
                   "no other format is widened");
    uint32_t x = widen_pair(codes.x), y = widen_pair(codes.y), z = widen_pair(codes.z),
             w = widen_pair(codes.w);
    __asm__ volatile("" : "+r"(x), "+r"(y), "+r"(z), "+r"(w)); /* before the caller's fence */
    return (pumice_u32x4){x, y, z, w};
}
