/* Reading from any address with aligned loads. */
#pragma once

#include <pumice/kernel.h>

/* The 16 bytes that start `skew` bytes into 32. */
PUMICE_INLINE pumice_u32x4 bytes_from(pumice_u32x4 low, pumice_u32x4 high, uint32_t skew)
{
    pumice_u32x4 middle = {low.z, low.w, high.x, high.y};
    pumice_u32x4 near = skew & 8 ? middle : low;
    pumice_u32x2 far = skew & 8 ? high.zw : high.xy;
    pumice_u32x4 words = skew & 4 ? (pumice_u32x4){near.y, near.z, near.w, far.x} : near;
    pumice_u32x4 following = {words.y, words.z, words.w, skew & 4 ? far.y : far.x};
    uint32_t shift = skew % 4 * 8;
    return words >> shift | following << 1 << (31 - shift);
}
