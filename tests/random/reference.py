"""Stream format 1 of random.h in exact arithmetic, one element at a time. It shares no code with the library.

Run it to print tests/vectors/distributions.tsv.
"""

import functools
import math
import re
import struct
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

HEADER = (Path(__file__).resolve().parents[2] / "src/random/coefficients.h").read_text().replace("\\\n", "")
COEFFICIENTS = {
    name: [float.fromhex(number) for number in re.findall(r"-?0x[\w.]+p[-+]\d+", numbers)]
    for name, numbers in re.findall(r"#define RWI_(\w+) +(.+)", HEADER)
}


@functools.cache
def block(key, index):
    a, b, *upper = key
    c = [index % 2**32, index >> 32, *upper]
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * c[0], 2**32)
        high1, low1 = divmod(0xCD9E8D57 * c[2], 2**32)
        c = [high1 ^ c[1] ^ a, low1, high0 ^ c[3] ^ b, low0]
        a, b = (a + 0x9E3779B9) % 2**32, (b + 0xBB67AE85) % 2**32
    return sum(part << 32 * place for place, part in enumerate(c))


def word(key, index, width):
    number, shift = divmod(index * width, 128)
    return (block(key, number) >> shift) % 2**width


@dataclass(frozen=True)
class Type:
    """A binary floating-point type, whose values are held in Python floats."""

    width: int
    digits: int
    max_exponent: int

    @property
    def max(self):
        return math.ldexp(2 - 2.0 ** (1 - self.digits), self.max_exponent)

    def round(self, x, to_whole=round):
        if x == 0 or not math.isfinite(x):
            return float(x)
        if self.width == 64 and to_whole is round:
            return float(x)
        exact = Fraction(x)
        # Denominators are powers of two.
        exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
        last_place = max(exponent, 1 - self.max_exponent) + 1 - self.digits
        value = math.ldexp(to_whole(exact / Fraction(2) ** last_place), last_place)
        return math.copysign(value if abs(value) <= self.max else math.inf, x)

    def fma(self, a, b, c):
        if a == 0 or b == 0 or not math.isfinite(a * b + c):
            return self.round(a * b + c)
        return self.round(Fraction(a) * Fraction(b) + Fraction(c))

    def polynomial(self, name, x):
        first, *rest = COEFFICIENTS[re.sub("^[A-Z]+", rf"\g<0>{self.width}", name)]
        return functools.reduce(lambda total, term: self.fma(total, x, term), rest, first)

    def encode(self, x):
        if self == BFLOAT16:
            return FLOAT32.encode(x) >> 16
        return int.from_bytes(struct.pack({16: "<e", 32: "<f", 64: "<d"}[self.width], x), "little")

    def clamp_to(self, low, high, open_above=False):
        low, high = max(low, -self.max), min(high, self.max)
        if low == high:
            least = most = self.round(low) + 0.0
        else:
            least = self.round(low, math.ceil) + 0.0
            most = self.round(math.nextafter(high, low) if open_above else high, math.floor) + 0.0
        return lambda y: min(most, max(least, y))


# A float64 sum, product or root of float32 values, rounded again, is the correctly rounded float32 result.
FLOAT32, FLOAT64, FLOAT16, BFLOAT16 = (
    Type(32, 24, 127),
    Type(64, 53, 1023),
    Type(16, 11, 15),
    Type(16, 8, 127),
)
FLOATS = {"float32": FLOAT32, "float64": FLOAT64, "float16": FLOAT16, "bfloat16": BFLOAT16}
INTEGERS = {f"{sign}int{width}": width for sign in ("", "u") for width in (8, 16, 32, 64)}
LN2 = float.fromhex("0x1.62e42fefa39efp-1")
fma = FLOAT64.fma


def working(out):
    return FLOAT64 if out == FLOAT64 else FLOAT32


def log(t, high, low=0.0):
    fraction, e = math.frexp(t.round(high + low))
    e -= fraction < t.round(math.sqrt(0.5))
    f = t.fma(low, 2.0**-e, t.fma(high, 2.0**-e, -1))
    if t == FLOAT32:
        r = t.fma(t.round(f * f), t.polynomial("LOG", f), f)
    else:
        s = f / (f + 2)
        r = fma(s, fma(s * s, t.polynomial("LOG", s * s), -f), f)
    return t.fma(e, t.round(LN2), r)


def uniform(key, index, out, low, high):
    t = working(out)
    x = (word(key, index, t.width) >> t.width - t.digits) * 2.0**-t.digits
    clamp = out.clamp_to(low, high, open_above=True)
    return out.round(clamp(t.fma(x, t.round(high - low), t.round(low))), math.trunc)


def normal(key, index, out, mean, std):
    t = working(out)
    w, split = t.width, 32 if t == FLOAT64 else 8
    a, b = word(key, index & ~1, w), word(key, index | 1, w)
    logarithm = log(t, (a >> split) * 2.0 ** (split - w), (a % 2**split + 0.5) * 2.0**-w)
    radius = t.round(math.sqrt(logarithm * -2))
    quarter = (b + 2 ** (w - 3)) % 2**w >> w - 2
    x = t.round((4 * b + 2 + 2 ** (w - 1)) % 2**w - 2 ** (w - 1)) * 2.0**-w
    square = t.round(x * x)
    s, c = t.round(x * t.polynomial("SIN", square)), t.polynomial("COS", square)
    direction = [(c, s), (-s, c), (-c, -s), (s, -c)][quarter][index % 2]
    return out.round(t.fma(t.round(radius * direction), t.round(std), t.round(mean)))


def expm(x):
    if x > 700:
        return 0.0
    n = fma(x, float.fromhex("0x1.71547652b82fep0"), 2.0**52) - 2.0**52
    rest = fma(n, float.fromhex("0x1.abc9e3b39803fp-56"), fma(n, LN2, -x))
    return FLOAT64.polynomial("EXP", rest) * 2.0**-n


@functools.cache
def mills(x):
    return FLOAT64.polynomial("MILLS", (x - 4) / (x + 4)) / (x + 4)


def mass_above(x):
    if x < 1:
        return fma(x * FLOAT64.polynomial("ERF", x * x), -0.5, 0.5)
    density = expm(x * x * 0.5) * float.fromhex("0x1.9884533d43651p-2")
    return density and density * mills(x)


def erf(x):
    if abs(x) < 1:
        return x * FLOAT64.polynomial("ERF", x * x)
    return math.copysign(fma(mass_above(abs(x)), -2, 1), x)


@functools.cache
def cells(lower, upper, m):
    ql, qu = mass_above(abs(lower)), mass_above(abs(upper))
    cell = abs(ql - qu if lower >= 1 or upper <= -1 else (erf(upper) - erf(lower)) * 0.5) * 2.0**-m
    below, above = fma(cell, 0.5, ql if lower < 0 else 1 - ql), fma(cell, 0.5, qu if upper > 0 else 1 - qu)
    return cell, below, above, fma(erf(lower) + erf(upper), 0.5, cell)


def quantile(t, u, lower, upper):
    m = 64 if t == FLOAT64 else 31
    cell, below, above, centre = map(t.round, cells(lower, upper, m))
    n = u >> t.width - m
    v = t.fma(t.round(n - 2 ** (m - 1)), cell * 2, centre)
    left, right = t.fma(t.round(n), cell * 4, below * 4), t.fma(t.round(2**m - 1 - n), cell, above)
    z = -log(t, t.round(left * right))
    if z < 5:
        return t.round(v * t.polynomial("GAIN_CENTRE", t.round(z - 2.5)))
    name, middle = ("TAIL", 5) if t == FLOAT32 else ("NEAR", 3.125) if z < 16 else ("TAIL", 6.5)
    return t.round(v * t.polynomial(f"GAIN_{name}", t.round(t.round(math.sqrt(z)) - middle)))


def far_quantile(w, u, lower, upper):
    near, far = sorted((abs(lower), abs(upper)))

    def depth(d, r):
        return fma(d, fma(d, 0.5, near), log(FLOAT64, mills(near) / r))

    beyond = expm(abs(depth(far - near, mills(far)))) if far - near < 100 else 0.0
    n = u if upper < 0 else 2**w - 1 - u
    t = -log(FLOAT64, fma((float(n) + 0.5) * 2.0**-w, 1 - beyond, beyond))
    k = 2 * t * mills(near)
    d = k / (1 + math.sqrt(fma(k, mills(near), 1)))
    for _ in range(3):
        r = mills(near + d)
        d = fma(t - depth(d, r), r, d)
    return math.copysign(near + d, upper)


def truncated_normal(key, index, out, mean, std, lower, upper):
    t = working(out)
    u = word(key, index, t.width)
    clamp = out.clamp_to(*(fma(bound, std, mean) if std else mean for bound in (lower, upper)))
    if lower >= 8 or upper <= -8:
        return out.round(t.round(clamp(fma(far_quantile(t.width, u, lower, upper), std, mean))))
    return out.round(clamp(t.fma(quantile(t, u, lower, upper), t.round(std), t.round(mean))))


def dropout(key, index, out, p, x):
    if word(key, index, 16) < math.floor(p * 65536 + 0.5):
        return 0.0
    t = working(out)
    return out.round(t.round(x * t.round(1 / (1 - p))))


def element(draw, dtype, parameters, key, index):
    """The bit pattern of one element. The parameters of `integers` are its least and greatest values."""
    if draw == "bits":
        return word(key, index, INTEGERS[dtype])
    if draw == "integers":
        least, most = parameters
        return (least + (word(key, index, 128) * (most - least + 1) >> 128)) % 2 ** INTEGERS[dtype]
    if draw == "bernoulli":
        hit = int(word(key, index, 32) < math.floor(parameters[0] * 2**32 + 0.5))
        return FLOATS[dtype].encode(hit) if dtype in FLOATS else hit
    function = {f.__name__: f for f in (uniform, normal, truncated_normal, dropout)}[draw]
    return FLOATS[dtype].encode(function(key, index, FLOATS[dtype], *map(float, parameters)))


def cases():
    """Every draw in every type, with parameters that reach each branch of the definition."""
    inf = math.inf
    for dtype, width in INTEGERS.items():
        least = 0 if dtype[0] == "u" else -(2 ** (width - 1))
        yield "bits", dtype, ()
        for bounds in (0, 9), (least, least + 2**width - 1), (least + 1, least + 2**width // 3 * 2):
            yield "integers", dtype, bounds
    for dtype in ["bool", *INTEGERS, *FLOATS]:
        yield "bernoulli", dtype, (0.4,)
    for dtype in FLOATS:
        for bounds in (0, 1), (-0.3, 0.7), (-1e-5, 2e-5), (100, 101), (0.1, 0.1):
            yield "uniform", dtype, bounds
        for moments in (0, 1), (0.1, 0.02), (0, 1e-5):
            yield "normal", dtype, moments
        yield "truncated_normal", dtype, (0.1, 0.02, -2, 2)
        for bounds in (-inf, inf), (0, 0.5), (3, inf), (-7.5, -6), (8, 8.25), (-inf, -40):
            yield "truncated_normal", dtype, (0, 1, *bounds)
        for p_and_input in (0.3, 1.25), (0.5, -49152), (0, 3), (1, 3):
            yield "dropout", dtype, p_and_input


def main():
    # The file is frozen, so it still names the page that held the format in version 0.1.
    print("# Known answers for docs/random-format.md. tests/random/reference.py printed them.")
    print(
        "# parameters: as in the C call; the least and greatest for integers; p and every input for dropout."
    )
    print("# values: the bit patterns of eight elements, from index `first` on, in hexadecimal.")
    print("draw\tdtype\tparameters\tseed\tfirst\tvalues")
    for seed, (draw, dtype, parameters) in enumerate(cases()):
        first = (0, 5, 2**34 - 3, 2**62 + 1)[seed % 4]
        values = [f"{element(draw, dtype, parameters, (seed, 0, 0, 0), first + i):x}" for i in range(8)]
        print(draw, dtype, " ".join(map(str, parameters)) or "-", seed, first, " ".join(values), sep="\t")


if __name__ == "__main__":
    main()
