"""Print src/random/coefficients.h: Chebyshev interpolants, rounded to each type.

The header is the definition and is frozen. This script records where its numbers came from.
"""

import struct

import mpmath as mp

mp.mp.dps = 70
ROOT2 = mp.sqrt(2)


def quantile_gain(w):
    """x / v, where v = erf(x / sqrt 2) and w = -log(1 - v^2)."""
    v = mp.sqrt(-mp.expm1(-w))
    return ROOT2 * mp.erfinv(v) / v


def gain_by_root(centre):
    return lambda t: quantile_gain((t + centre) ** 2)


def log_by_ratio(z):
    s = mp.sqrt(z)
    return (2 * mp.atanh(s) - 2 * s) / (s * z)


def mills(t):
    if t == 1:
        return mp.mpf(1)
    x = 4 * (1 + t) / (1 - t)
    return (x + 4) * mp.ncdf(-x) / mp.npdf(x)


def sine(z):
    return mp.sinpi(mp.sqrt(z) / 2) / mp.sqrt(z)


def cosine(z):
    return mp.cospi(mp.sqrt(z) / 2)


# name, what it approximates, function, interval, number of coefficients
FITS = [
    ("LOG32", "(log(1 + f) - f) / f^2", lambda f: (mp.log1p(f) - f) / f**2, (-0.293, 0.4143), 9),
    ("SIN32", "sin(pi x / 2) / x, in x^2", sine, (0, 0.25), 4),
    ("COS32", "cos(pi x / 2), in x^2", cosine, (0, 0.25), 5),
    ("GAIN32_CENTRE", "G(w), in w - 2.5", lambda t: quantile_gain(t + 2.5), (-2.5, 2.5), 10),
    ("GAIN32_TAIL", "G(w), in sqrt(w) - 5", gain_by_root(5), (-2.77, 2.6), 16),
    ("LOG64", "(2 atanh(s) - 2 s) / s^3, in s^2", log_by_ratio, (0, 0.02944), 7),
    ("SIN64", "sin(pi x / 2) / x, in x^2", sine, (0, 0.25), 7),
    ("COS64", "cos(pi x / 2), in x^2", cosine, (0, 0.25), 8),
    ("GAIN64_CENTRE", "G(w), in w - 2.5", lambda t: quantile_gain(t + 2.5), (-2.5, 2.5), 22),
    ("GAIN64_NEAR", "G(w), in sqrt(w) - 3.125", gain_by_root(3.125), (-0.89, 0.875), 23),
    ("GAIN64_TAIL", "G(w), in sqrt(w) - 6.5", gain_by_root(6.5), (-2.5, 2.5), 29),
    ("EXP64", "exp(x)", mp.exp, (-0.3467, 0.3467), 12),
    ("ERF64", "erf(x / sqrt 2) / x, in x^2", lambda z: mp.erf(mp.sqrt(z / 2)) / mp.sqrt(z), (0, 1), 10),
    ("MILLS64", "(x + 4) Q(x) / phi(x), in (x - 4) / (x + 4)", mills, (-1, 1), 25),
]


def literal(name, value):
    if "64" in name:
        return float(value).hex()
    mantissa, exponent = struct.unpack("f", struct.pack("f", float(value)))[0].hex().split("p")
    return f"{mantissa[:-7]}p{exponent}f"


def main():
    print("/* The polynomials of stream format 1, highest power first. These numbers are frozen.")
    print(" * G(w) is x / v, for v = erf(x / sqrt 2) and w = -log(1 - v^2).")
    print(" * tests/random/fit_polynomials.py made them. */")
    print("#ifndef RWI_RANDOM_COEFFICIENTS_H\n#define RWI_RANDOM_COEFFICIENTS_H\n")
    for name, meaning, function, interval, count in FITS:
        coefficients = mp.chebyfit(function, interval, count)
        inside = mp.linspace(*interval, 60)[1:-1]
        error = max(abs(mp.polyval(coefficients, x) - function(x)) for x in inside)
        print(f"/* {meaning}; within {mp.nstr(error, 2)} before rounding. */")
        print(f"#define RWI_{name} {', '.join(literal(name, c) for c in coefficients)}\n")
    print("#endif")


if __name__ == "__main__":
    main()
