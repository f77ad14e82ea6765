/* The shared memory of kernel.c, which the host must ask for at the launch. `bytes` is an
 * element's. */
#pragma once

/* The k in a stage: two steps of the tensor cores for halves and f64, and four for f32. */
#define MMA_DEPTH(bytes) ((bytes) == 8 ? 16 : 32)

/* The elements after each row of a stage, which put the rows that a warp reads together on
 * different banks. */
#define MMA_PAD(bytes, k_major) ((bytes) == 8 || ((bytes) == 4 && (k_major)) ? 4 : 8)

/* The room for one operand in a stage, whichever way it is stored. */
#define MMA_OPERAND_BYTES(bytes, lines) \
    (((lines) * MMA_DEPTH(bytes) + ((lines) < 64 ? 64 : (lines)) * MMA_PAD(bytes, true)) * (bytes))
#define MMA_STAGE_BYTES(bytes, m, n) (MMA_OPERAND_BYTES(bytes, m) + MMA_OPERAND_BYTES(bytes, n))

/* Turing has 64 KiB for a block and no cp.async; later cards have 99 at least. Wide elements take
 * so long to multiply that three large stages cover the memory's latency. */
#define MMA_STAGES(bytes, stage_bytes, turing) \
    ((turing) ? 2 : (bytes) > 2 && (stage_bytes) > 16 * 1024 ? 3 : 4)
