/* A program without a GPU library. Given one, it opens it privately, as Python does its extensions,
 * and calls rocblas_sgemm as that library's users would. It ends by listing its memory's files. */
#include <dlfcn.h>
#include <stdio.h>

#include "caller.h"

DECLARE_TYPED(int, rocblas_sgemm, rocblas_sgemm_batched, rocblas_sgemm_strided_batched);

int main(int argc, char **argv)
{
    if (argc > 1 && dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) && rocblas_sgemm)
        printf("status %d\n",
               rocblas_sgemm(&argc, 0, 0, 0, 0, 0, NULL, NULL, 0, NULL, 0, NULL, NULL, 0));
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps)
        return 1;
    for (char line[4096]; fgets(line, sizeof line, maps);)
        fputs(line, stdout);
    return fclose(maps);
}
