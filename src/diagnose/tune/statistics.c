#include "diagnose/tune/statistics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The chance that |T| is under sqrt(freedom) tan(angle): Abramowitz and Stegun, 26.7.3 and 26.7.4.
 */
static double central_chance(double angle, int freedom)
{
    int odd = freedom % 2;
    double term = odd ? cos(angle) : 1, sum = 0;
    for (int k = 2 + odd; k <= freedom; k += 2) {
        sum += term;
        term *= cos(angle) * cos(angle) * (k - 1) / k;
    }
    return odd ? (angle + sin(angle) * sum) * M_2_PI : sin(angle) * sum;
}

double student_quantile(double risk, int freedom)
{
    double low = 0, high = M_PI_2;
    for (int i = 0; i < 60; i++) {
        double angle = (low + high) / 2;
        *(central_chance(angle, freedom) < 1 - risk ? &low : &high) = angle;
    }
    return sqrt(freedom) * tan(low);
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

struct interval trimmed_mean(const double *samples, int count, double risk)
{
    double sorted[MOST_SAMPLES];
    memcpy(sorted, samples, (size_t)count * sizeof *samples);
    qsort(sorted, (size_t)count, sizeof *sorted, compare_doubles);
    int cut = count / 5, kept = count - 2 * cut;
    double mean = 0;
    for (int i = cut; i < count - cut; i++)
        mean += sorted[i] / kept;
    if (count < FEWEST_SAMPLES)
        return (struct interval){-INFINITY, mean, INFINITY};

    /* The spread is that of the samples with the trimmed ones moved in to the nearest kept. */
    double centre = 0, squares = 0;
    for (int i = 0; i < count; i++) {
        sorted[i] = fmin(fmax(sorted[i], sorted[cut]), sorted[count - cut - 1]);
        centre += sorted[i] / count;
    }
    for (int i = 0; i < count; i++)
        squares += (sorted[i] - centre) * (sorted[i] - centre);
    double reach = student_quantile(risk, kept - 1) * sqrt(squares / kept / (kept - 1));
    return (struct interval){mean - reach, mean, mean + reach};
}
