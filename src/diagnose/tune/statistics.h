/* Confidence intervals for measurements that are mostly regular, with outliers. */
#pragma once

enum { FEWEST_SAMPLES = 5, MOST_SAMPLES = 1000 };

struct interval {
    double low, middle, high;
};

/* The 20% trimmed mean, with Tukey and McLaughlin's interval, which misses the true one with chance
 * `risk`. Trimming keeps a run that was disturbed from hiding an effect, or from faking one. With
 * under FEWEST_SAMPLES the interval is infinite. */
struct interval trimmed_mean(const double *samples, int count, double risk);

/* The t that Student's distribution exceeds, on either side, with chance `risk`. */
double student_quantile(double risk, int freedom);
