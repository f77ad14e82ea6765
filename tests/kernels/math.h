/* The arguments of the kernel in math.c. */
#pragma once

#include <stdint.h>

enum function { EXP, LOG, POW, SIN, COS, TANH, ERF, FUNCTIONS };

/* The f32 function gets the arguments rounded to floats. Only pow has two. */
struct sample {
    double x, y;
    double f32, f64; /* the results */
};

typedef struct {
    struct sample *samples;
    int32_t function;
    /* Without samples, thread i takes the float whose bits are i, and this becomes the f32
     * function's greatest distance from the f64 one, in thousandths of an ulp. */
    uint32_t *worst;
} math_args;
