/* Written by scripts/fit-math.py. A list is a constant's parts, which add up to it, or a
 * polynomial's coefficients, from the constant term up. */

/* 2 / pi, with the binary point after the first word. */
#define PUMICE_MATH_TWO_OVER_PI                                                         \
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,     \
        0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, \
        0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b, \
        0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d, \
        0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab

#if PUMICE_MATH_DIGITS == 24
/* ln 2. The first part times an exponent is exact. */
#define PUMICE_MATH_LN_2 0x1.62e4p-1F, 0x1.7f7d1cp-20F
/* pi / 2 */
#define PUMICE_MATH_HALF_PI 0x1.921fb6p+0F, -0x1.777a5cp-25F, -0x1.ee59dap-50F
/* 2 / 3 */
#define PUMICE_MATH_TWO_THIRDS 0x1.555556p-1F, -0x1.555556p-26F
/* exp x = 1 + x + x^2 P(x), to 2^-30.9 */
#define PUMICE_MATH_EXP \
    0x1p-1F, 0x1.555556p-3F, 0x1.5554ecp-5F, 0x1.110fe4p-7F, 0x1.6d4952p-10F, 0x1.a2895ap-13F
/* 2 atanh x = 2 x + 2/3 x^3 + x^5 P(x^2), to 2^-36.7 */
#define PUMICE_MATH_ATANH 0x1.999a04p-2F, 0x1.24510ap-2F, 0x1.dfe2cap-3F
/* sin x = x + x^3 P(x^2), to 2^-32.2 */
#define PUMICE_MATH_SIN -0x1.555556p-3F, 0x1.111164p-7F, -0x1.a04826p-13F, 0x1.77c25cp-19F
/* cos x = 1 - x^2 / 2 + x^4 P(x^2), to 2^-32.9 */
#define PUMICE_MATH_COS 0x1.55554ap-5F, -0x1.6c0c1ep-10F, 0x1.99e334p-16F
/* erf x = x + x P(x^2) below 3/4, to 2^-29.2 */
#define PUMICE_MATH_ERF                                                               \
    0x1.06eba8p-3F, -0x1.81273ap-2F, 0x1.ce2adcp-4F, -0x1.b7a96ap-6F, 0x1.4f303ap-8F, \
        -0x1.61e97ep-11F
/* erf x = 1 - exp(P(x - 1) - x^2) from there, to 2^-29.3 */
#define PUMICE_MATH_ERFC                                                             \
    -0x1.b2ff7ep-1F, -0x1.4726cp-1F, 0x1.4150dp-3F, -0x1.547514p-5F, 0x1.48d2dep-7F, \
        -0x1.05a16ep-9F, 0x1.258912p-12F, -0x1.4969ep-16F
/* erf rounds to 1 from here on. */
#define PUMICE_MATH_ERF_IS_ONE 0x1p+2F
#else
/* ln 2. The first part times an exponent is exact. */
#undef PUMICE_MATH_LN_2
#define PUMICE_MATH_LN_2 0x1.62e42fefa38p-1, 0x1.ef35793c7673p-45
/* pi / 2 */
#undef PUMICE_MATH_HALF_PI
#define PUMICE_MATH_HALF_PI 0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110
/* 2 / 3 */
#undef PUMICE_MATH_TWO_THIRDS
#define PUMICE_MATH_TWO_THIRDS 0x1.5555555555555p-1, 0x1.5555555555555p-55
/* exp x = 1 + x + x^2 P(x), to 2^-61.5 */
#undef PUMICE_MATH_EXP
#define PUMICE_MATH_EXP                                                       \
    0x1p-1, 0x1.5555555555559p-3, 0x1.5555555555557p-5, 0x1.111111110f5adp-7, \
        0x1.6c16c16c1570ep-10, 0x1.a01a01b076095p-13, 0x1.a01a01ab59ef1p-16,  \
        0x1.71ddf68f21a21p-19, 0x1.27e4d065e1ef4p-22, 0x1.af625533be067p-26, 0x1.1f85a17ef5dc3p-29
/* 2 atanh x = 2 x + 2/3 x^3 + x^5 P(x^2), to 2^-73.3 */
#undef PUMICE_MATH_ATANH
#define PUMICE_MATH_ATANH                                                                   \
    0x1.9999999999995p-2, 0x1.2492492493163p-2, 0x1.c71c71c5607d1p-3, 0x1.745d18404340fp-3, \
        0x1.3b135f44c39a4p-3, 0x1.112131ea1ff4ap-3, 0x1.de20c41309f8dp-4, 0x1.eba5983d0ea9fp-4
/* sin x = x + x^3 P(x^2), to 2^-62.9 */
#undef PUMICE_MATH_SIN
#define PUMICE_MATH_SIN                                                                         \
    -0x1.5555555555555p-3, 0x1.111111111108cp-7, -0x1.a01a01a00723dp-13, 0x1.71de3a40967f5p-19, \
        -0x1.ae643e020563fp-26, 0x1.61152ce6468fbp-33, -0x1.a5a53bb915444p-41
/* cos x = 1 - x^2 / 2 + x^4 P(x^2), to 2^-63.6 */
#undef PUMICE_MATH_COS
#define PUMICE_MATH_COS                                                                          \
    0x1.5555555555549p-5, -0x1.6c16c16c14c2fp-10, 0x1.a01a019c34c9ap-16, -0x1.27e4f7b3d63c2p-22, \
        0x1.1ee9b39891e03p-29, -0x1.8f925fd1c8647p-37
/* erf x = x + x P(x^2) below 3/4, to 2^-56.3 */
#undef PUMICE_MATH_ERF
#define PUMICE_MATH_ERF                                                                      \
    0x1.06eba8214db69p-3, -0x1.812746b037a1p-2, 0x1.ce2f21a044eeep-4, -0x1.b82ce31365aacp-6, \
        0x1.565bcd3f3078fp-8, -0x1.c02dc151a86f2p-11, 0x1.f9a58779c4ca7p-14,                 \
        -0x1.f51b63b1d0b5ep-17, 0x1.bfd7002eb2aep-20, -0x1.b2113be775e8p-23,                 \
        0x1.eef3b6001ac4bp-25, -0x1.eeb077e94cf79p-26, 0x1.0f5ba5bd85f47p-27
/* erf x = 1 - exp(P(x - 1) - x^2) from there, to 2^-59.0 */
#undef PUMICE_MATH_ERFC
#define PUMICE_MATH_ERFC                                                                         \
    -0x1.b2ff7e4f54542p-1, -0x1.4726c001b08f4p-1, 0x1.4150fb975c307p-3, -0x1.5477f09ca93dap-5,   \
        0x1.48c9d40c0835ap-7, -0x1.033f6994d46p-9, 0x1.f1b4bbab2b313p-13, 0x1.b8be5face922bp-16, \
        -0x1.c75a35566b3a4p-16, 0x1.415d55b928409p-17, -0x1.0ef73d1346d71p-19,                   \
        0x1.ba3d805c304c3p-24, 0x1.107f5ce3f4c09p-23, -0x1.2541d1b843499p-24,                    \
        0x1.736d9134514f1p-26, -0x1.5067331ac8505p-28, 0x1.ba875646de1d8p-31,                    \
        -0x1.93bf80f2eb72dp-34, 0x1.c8f23a21f2981p-38, -0x1.e1e38b11ece7cp-43
/* erf rounds to 1 from here on. */
#undef PUMICE_MATH_ERF_IS_ONE
#define PUMICE_MATH_ERF_IS_ONE 0x1.8p+2
#endif
