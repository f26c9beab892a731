/* The polynomials of stream format 1, highest power first. These numbers are frozen.
 * G(w) is x / v, for v = erf(x / sqrt 2) and w = -log(1 - v^2).
 * tests/random/fit_polynomials.py made them. */
#ifndef RWI_RANDOM_COEFFICIENTS_H
#define RWI_RANDOM_COEFFICIENTS_H

/* (log(1 + f) - f) / f^2; within 3.1e-8 before rounding. */
#define RWI_LOG32                                                                                            \
    -0x1.3a6096p-4f, 0x1.049966p-3f, -0x1.0cdbeap-3f, 0x1.22e936p-3f, -0x1.54833cp-3f, 0x1.99a01cp-3f,       \
        -0x1.00020ep-2f, 0x1.555554p-2f, -0x1.fffffep-2f

/* sin(pi x / 2) / x, in x^2; within 4.8e-9 before rounding. */
#define RWI_SIN32 -0x1.2d9b40p-8f, 0x1.465ec4p-4f, -0x1.4abbbap-1f, 0x1.921fb6p+0f

/* cos(pi x / 2), in x^2; within 4.7e-11 before rounding. */
#define RWI_COS32 0x1.d9c2e8p-11f, -0x1.55c57ap-6f, 0x1.03c1dcp-2f, -0x1.3bd3ccp+0f, 0x1.000000p+0f

/* G(w), in w - 2.5; within 1.7e-8 before rounding. */
#define RWI_GAIN32_CENTRE                                                                                    \
    -0x1.b2052ep-27f, 0x1.1b7c42p-25f, 0x1.636dc4p-21f, -0x1.48c100p-18f, -0x1.d7e9eep-18f, 0x1.43cae6p-12f, \
        -0x1.d06b96p-10f, -0x1.832b30p-8f, 0x1.652c5cp-2f, 0x1.0fc8bcp+1f

/* G(w), in sqrt(w) - 5; within 1.0e-7 before rounding. */
#define RWI_GAIN32_TAIL                                                                                      \
    0x1.69c8c2p-30f, -0x1.1e1a70p-28f, -0x1.9f9b74p-26f, 0x1.8c4b1ap-24f, 0x1.553c8cp-24f, -0x1.c762ccp-22f, \
        -0x1.c40e9ep-22f, 0x1.d1a3a2p-20f, -0x1.8927b0p-21f, 0x1.12ec60p-18f, -0x1.e102f2p-16f,              \
        0x1.ca97aap-14f, -0x1.3e549cp-12f, -0x1.9ca5a6p-13f, 0x1.6dc490p+0f, 0x1.b6f6a2p+2f

/* (2 atanh(s) - 2 s) / s^3, in s^2; within 3.1e-16 before rounding. */
#define RWI_LOG64                                                                                            \
    0x1.2b58f4c8d5f63p-3, 0x1.39fe52a20dc69p-3, 0x1.7462b5152e8a6p-3, 0x1.c71c62e40b94ep-3,                  \
        0x1.2492492df26cep-2, 0x1.99999999952d8p-2, 0x1.5555555555558p-1

/* sin(pi x / 2) / x, in x^2; within 4.9e-18 before rounding. */
#define RWI_SIN64                                                                                            \
    0x1.e3f38399551bfp-25, -0x1.e30071afc3e59p-19, 0x1.50782fda12d96p-13, -0x1.32d2cce2e5b19p-8,             \
        0x1.466bc677587f8p-4, -0x1.4abbce625be41p-1, 0x1.921fb54442d18p+0

/* cos(pi x / 2), in x^2; within 3.0e-20 before rounding. */
#define RWI_COS64                                                                                            \
    -0x1.b264ba152378ap-28, 0x1.f9cc41140bb60p-22, -0x1.a6d1ec7906c20p-16, 0x1.e1f5068355e15p-11,            \
        -0x1.55d3c7e3c90f8p-6, 0x1.03c1f081b5aacp-2, -0x1.3bd3cc9be45dep+0, 0x1.0000000000000p+0

/* G(w), in w - 2.5; within 2.8e-17 before rounding. */
#define RWI_GAIN64_CENTRE                                                                                    \
    0x1.12b501e190462p-62, 0x1.08dcea5a7d2a0p-58, -0x1.5b8f9cf828553p-55, -0x1.4a992f0153c3cp-53,            \
        0x1.820b8fe6d6e24p-49, -0x1.43c2714464c45p-48, -0x1.e4b98851a16aap-44, 0x1.abaa11aaca9b0p-41,        \
        0x1.6ad2e2703e67ap-40, -0x1.82f819fd45ef5p-35, 0x1.73f720af13221p-33, 0x1.60b4baf78a918p-30,         \
        -0x1.07e20d7a1f904p-26, 0x1.45f96f4e3c821p-26, 0x1.6b78e0f409434p-21, -0x1.444233fe56897p-18,        \
        -0x1.da28c519f759ap-18, 0x1.43a5452e6fca1p-12, -0x1.d069d456b9543p-10, -0x1.83296808f7061p-8,        \
        0x1.652c5b9e4a461p-2, 0x1.0fc8bc55fe004p+1

/* G(w), in sqrt(w) - 3.125; within 1.3e-17 before rounding. */
#define RWI_GAIN64_NEAR                                                                                      \
    -0x1.05f9e1e2a93e4p-28, 0x1.7a7ed08c5dd9cp-28, 0x1.66775b88527ffp-26, -0x1.1994448f416a0p-24,            \
        0x1.7a6ef51d00029p-25, 0x1.9b8bd4901cc8cp-23, -0x1.951f078495c8cp-21, 0x1.1bef78d6e050fp-20,         \
        0x1.5143695551767p-20, -0x1.299298cd767e3p-17, 0x1.0e9da7b66f41ap-16, 0x1.9e8f48e4d087bp-19,         \
        -0x1.5d193aeae9f72p-14, 0x1.93a9b461738c9p-13, -0x1.0999367ec9362p-13, -0x1.e76066971dafdp-12,       \
        0x1.d35d7826aba1fp-10, -0x1.d31853f92b24bp-9, 0x1.5fac8ef8a6d39p-8, -0x1.eb4ec7bc9c8f8p-8,           \
        0x1.469b0c80279fap-7, 0x1.6b628e31a6b5bp+0, 0x1.0bc1aedfaf4bfp+2

/* G(w), in sqrt(w) - 6.5; within 2.7e-17 before rounding. */
#define RWI_GAIN64_TAIL                                                                                      \
    0x1.f3c148fd0a370p-66, 0x1.83c3e8336563ap-66, -0x1.0ced81beea3bap-59, 0x1.e815d9fffae5bp-59,             \
        0x1.27ca89b4425b4p-55, -0x1.ae6cbb3b98ebdp-54, -0x1.a3f8cd932c8b2p-53, 0x1.3fa6db11f69bfp-51,        \
        0x1.0b837c40b4abdp-49, -0x1.91107446cabbfp-48, -0x1.c98cf6c6a61e5p-49, 0x1.de42dd133aa04p-47,        \
        0x1.0e866d0fa3795p-45, -0x1.f66308f852e83p-44, 0x1.5337bb8d65fa3p-42, -0x1.256b9ce5ed471p-39,        \
        0x1.043efb0d03235p-36, -0x1.af7845a1047dfp-34, 0x1.5e5d3b60e1785p-31, -0x1.1601cfd90f18cp-28,        \
        0x1.abf861c689f3cp-26, -0x1.3c63ef4042833p-23, 0x1.b8c61644792bap-21, -0x1.14ecb04ca239dp-18,        \
        0x1.124de8836fae3p-16, -0x1.001a045df87c9p-16, -0x1.7a9e0c2f0234fp-11, 0x1.6d562cf659e74p+0,         \
        0x1.20075346a1af5p+3

/* exp(x); within 3.2e-18 before rounding. */
#define RWI_EXP64                                                                                            \
    0x1.af634ca3cb41fp-26, 0x1.28b42c37558acp-22, 0x1.71ddf55adb046p-19, 0x1.a0199182a8573p-16,              \
        0x1.a01a01b14d19ep-13, 0x1.6c16c1880b86fp-10, 0x1.111111110f20ep-7, 0x1.555555554f083p-5,            \
        0x1.555555555555ap-3, 0x1.0000000000011p-1, 0x1.0000000000000p+0, 0x1.0000000000000p+0

/* erf(x / sqrt 2) / x, in x^2; within 1.6e-17 before rounding. */
#define RWI_ERF64                                                                                            \
    -0x1.8cf8f687a0badp-33, 0x1.32164a24d577bp-28, -0x1.61ac94b6f7340p-24, 0x1.6584f4618d629p-20,            \
        -0x1.3ce8d694602b3p-16, 0x1.e42b0c1d80199p-13, -0x1.37403f68abe11p-9, 0x1.46d0429761bc8p-6,          \
        -0x1.1058377e2ce6ep-3, 0x1.9884533d43650p-1

/* (x + 4) Q(x) / phi(x), in (x - 4) / (x + 4); within 2.2e-17 before rounding. */
#define RWI_MILLS64                                                                                          \
    0x1.e479640555c3bp-31, -0x1.439eced185599p-32, -0x1.471d42bc6d2adp-27, -0x1.9edb739154363p-30,           \
        0x1.d12e7e2fec4a8p-25, 0x1.81074648ce9aap-25, -0x1.d5081db108779p-23, -0x1.ae2b50fabb13ap-22,        \
        0x1.6f017f72bb694p-21, 0x1.58c9d7de095c3p-19, -0x1.a7e7b13763430p-20, -0x1.f20f61cccd065p-17,        \
        0x1.e2431ed1d8839p-20, 0x1.7180198c884c3p-14, -0x1.4100a93735555p-18, -0x1.2fb435fa902a6p-11,        \
        0x1.5e7b1bb21fefap-12, 0x1.0be6d6773e171p-8, -0x1.1dcfea79f1044p-7, -0x1.35aa3c9530225p-6,           \
        0x1.360ce26020a85p-3, -0x1.dec30ee67901ap-2, 0x1.f0d9856bc3b07p-1, -0x1.8615d9b49165fp+0,            \
        0x1.e4aa012912ddep+0

#endif
