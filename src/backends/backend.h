/* What the runtime needs from a backend. There are two: the CPU, and GPUs of either vendor. */
#pragma once

#include "base/status.h"
#include "pumice/memory.h"

/* One processor, as its backend sees it. */
struct chip {
    const struct backend_ops *ops;
    pumice_backend backend;
    char product[256];
    char target[64];  /* for people */
    char code_id[64]; /* what code is matched against: see target_fit */
    bool loads_generics;
    bool integrated;
    bool reads_pageable; /* kernels can use malloc's memory */
    bool emulated;       /* the CPU, standing in for a GPU */
    bool counts_wgps;    /* the driver's "multiprocessors" are pairs of compute units */
    unsigned unusable;   /* features of the target for which the driver is too old */
    int compute_units, wave_size, driver_version;
    int f64_slowdown; /* how many times slower f64 is than f32, or 0 if the driver does not say */
    uint64_t memory_bytes;
};

/* Where a pointer points, and what a kernel calls that place: NULL if it is not mapped there. */
struct location {
    enum {
        IN_PAGEABLE = PUMICE_IN_PAGEABLE,
        IN_PINNED = PUMICE_IN_PINNED,
        IN_MANAGED = PUMICE_IN_MANAGED,
        IN_DEVICE = PUMICE_IN_DEVICE,
        IN_OTHER_DEVICE = PUMICE_IN_OTHER_DEVICE,
    } place;
    void *address;
};

struct copy {
    void *to;
    const void *from;
    uint64_t to_pitch, from_pitch, row_bytes, rows;
};

static inline struct copy flat_copy(void *to, const void *from, uint64_t bytes)
{
    return (struct copy){to, from, bytes, bytes, bytes, 1};
}

struct launch {
    void *function;
    uint64_t blocks;
    int threads;
    const void *arguments;
    size_t argument_bytes;
    /* For NVIDIA's GPUs; the last two for Hopper. */
    int shared_bytes;      /* dynamic shared memory */
    int most_shared_bytes; /* at any launch of the function, if they differ */
    bool allowed;          /* an earlier launch has asked the driver for that much */
    int cluster;           /* blocks in a cluster, or 0 */
    bool pdl;              /* programmatic dependent launch: see kernels/nvidia/pdl.h */
};

/* A batch of matrices, and the box that TMA moves with the 128-byte swizzle. */
struct tensor_layout {
    const void *data;
    int element_bytes;
    int64_t rows, columns, stride;
    int box_rows, box_columns; /* a box whose rows have 128 bytes is swizzled */
    int64_t batch, batch_stride;
    bool rounds_to_tf32;            /* as it loads */
    int64_t windows, window_stride; /* unless 0, another axis, between the rows and the batch */
};

/* CPU code that an operation submits in place of a kernel. */
typedef void host_function(const void *arguments);

struct backend_ops {
    pumice_status (*alloc)(struct chip *, pumice_memory_class, uint64_t bytes, void **memory);
    pumice_status (*free)(struct chip *, bool pinned, void *memory); /* NULL is ignored */
    pumice_status (*pin)(struct chip *, void *memory, uint64_t bytes);
    pumice_status (*unpin)(struct chip *, void *memory);
    pumice_status (*locate)(struct chip *, const void *pointer, struct location *);

    /* The code must outlive the module. */
    pumice_status (*module_load)(struct chip *, const char *code, size_t bytes, void **module);
    pumice_status (*module_unload)(struct chip *, void *module);
    pumice_status (*module_function)(struct chip *, void *module, const char *name, void **);

    pumice_status (*launch)(struct chip *, void *stream, const struct launch *);
    pumice_status (*copy)(struct chip *, void *stream, const struct copy *);
    pumice_status (*clear)(struct chip *, void *stream, void *memory, uint64_t bytes);

    /* A capture has a stream of its own, which ends with it. */
    pumice_status (*capture_begin)(struct chip *, void **stream);
    pumice_status (*capture_end)(struct chip *, void *stream, void **graph);
    pumice_status (*graph_launch)(struct chip *, void *stream, void *graph);
    pumice_status (*graph_destroy)(struct chip *, void *graph);

    /* The CPU only. */
    pumice_status (*run)(void *stream, host_function *, const void *arguments, size_t bytes);

    /* GPUs only: the CPU's work is done when its call returns. */
    pumice_status (*make_current)(struct chip *);
    pumice_status (*stream_create)(struct chip *, void **stream);
    pumice_status (*stream_destroy)(struct chip *, void *stream);
    pumice_status (*stream_synchronize)(struct chip *, void *stream);
    pumice_status (*stream_idle)(struct chip *, void *stream, bool *idle);
    pumice_status (*stream_capturing)(struct chip *, void *stream, bool *capturing);
    /* PUMICE_UNSUPPORTED, on HIP, if the event's own stream is now being captured. */
    pumice_status (*stream_wait)(struct chip *, void *stream, void *event);
    pumice_status (*event_create)(struct chip *, bool timed, void **event);
    pumice_status (*event_destroy)(struct chip *, void *event);
    pumice_status (*event_record)(struct chip *, void *event, void *stream);
    /* `capturable`: the program may be capturing the stream that the event was recorded on. */
    pumice_status (*event_done)(struct chip *, void *event, bool capturable, bool *done);
    pumice_status (*event_interval)(struct chip *, void *from, void *to, double *ns);

    /* Hopper only: fills in the 128 bytes of a tensor map. */
    pumice_status (*tensor_map)(struct chip *, const struct tensor_layout *, void *map);
};

static inline bool chip_is_gpu(const struct chip *chip)
{
    return chip->backend != PUMICE_CPU;
}

enum { MOST_CHIPS = 128 };

/* Both vendors' handle for the calling thread's own default stream. */
#define PER_THREAD_STREAM ((void *)2)

/* The processor itself, then its emulations of 32- and 64-lane waves. Called once. */
pumice_status cpu_discover(struct chip *chips[MOST_CHIPS], int *count);

/* Starts a vendor's driver and lists its GPUs, or says why there are none. Called once for each. */
pumice_status gpu_discover(pumice_backend backend, struct chip *chips[MOST_CHIPS], int *count);

/* Whether anything in the process has started the vendor's driver. Asking does not. */
bool gpu_driver_runs(pumice_backend backend);
bool gpu_any_driver_runs(void);

/* The number of the GPU whose memory holds `pointer`, or -1. It comes after gpu_discover. */
int gpu_owner(pumice_backend backend, const void *pointer);

/* For the child of a fork(), in which a driver that the parent started is unusable. */
void gpu_disown_drivers(void);
