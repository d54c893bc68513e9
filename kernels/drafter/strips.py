"""Trellis weights as a kernel reads them: a strip to a thread.

A tile's weights 32g to 32g + 31 are a strip: its outputs g and g + 8, for all 16 inputs. A strip is BITS whole words,
so the shifts that cut out its states are constants. Four neighbouring threads take strips of four tiles, which make 64
inputs. BITS is 16 for weights that were decoded ahead, which reach the same registers.
"""

from kernels.drafter.fragments import deal, jit, like
from kernels.operands import COMPILED

# isort: split
import triton.language as tl


@jit
def decode_kernel(
    words: tl.tensor, out: tl.tensor, K: tl.tensor, N: tl.tensor, BITS: tl.constexpr, BLOCK_N: tl.constexpr
) -> None:
    corner = tl.program_id(2), tl.program_id(0) * BLOCK_N, tl.program_id(1) * 64
    places = _in_strip_order(find_strips(out, corner, K, N, 16, 1, BLOCK_N))
    own, before = find_strips(words, corner, K, N, BITS, 1, BLOCK_N)
    tl.store(places, like(_decode(own, before, BITS), places))


@jit
def find_strips(
    weights: tl.tensor,
    corner: tl.tuple,
    K: tl.tensor,
    N: tl.tensor,
    BITS: tl.constexpr,
    DEPTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> tl.tuple:
    """Pointers to BLOCK_N outputs by 64 inputs for each team, from a corner: a matrix, an output and an input.

    Packed, they are each strip's first word and the word before it in its tile. In fp16, they are its four quarters.
    """
    matrix, n, k = corner
    team, at, run = deal(DEPTH, 2 * BLOCK_N, 8 if BITS == 16 else 1)
    down, strip, across = team * 4 + at % 4, at // 4 % 8, at // 32
    if BITS == 16:
        first = weights + ((matrix * N + n) * K + k) + ((across * 16 + strip) * K + down * 16 + run)
        places: tl.tuple = first, first + 8, first + 8 * K, first + (8 * K + 8)
    else:
        WORDS: tl.constexpr = 8 * BITS
        tiles = weights + ((matrix * K + k) // 16 * (N // 16) + n // 16) * WORDS + down * (N // 16 * WORDS)
        places = tiles + strip * BITS + across * WORDS, tiles + (strip * BITS + WORDS - 1) % WORDS + across * WORDS
    return places


@jit
def load_strips(places: tl.tuple, offset: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """fp16 (DEPTH, BLOCK_N, 64). Input 16c + 8h + 2j + i is in column 16j + 8h + 2c + i, which its thread holds."""
    if BITS == 16:
        a, b, c, d = places
        strips = _in_strip_order((tl.load(a + offset), tl.load(b + offset), tl.load(c + offset), tl.load(d + offset)))
    else:
        strips = _decode(places[0] + offset, places[1] + offset, BITS)
    DEPTH: tl.constexpr = strips.shape[0]
    BLOCK_N: tl.constexpr = strips.shape[1] // 2
    strips = tl.reshape(strips, (DEPTH, BLOCK_N // 16, 8, 4, 4, 2, 2, 2))
    return tl.reshape(tl.permute(strips, (0, 1, 5, 2, 4, 6, 3, 7)), (DEPTH, BLOCK_N, 64))


@jit
def _in_strip_order(quarters: tl.tuple) -> tl.tensor:
    joined = tl.join(tl.join(quarters[0], quarters[2]), tl.join(quarters[1], quarters[3]))
    joined = tl.permute(tl.reshape(joined, (joined.shape[0], joined.shape[1], 4, 2, 2, 2)), (0, 1, 2, 4, 5, 3))
    return tl.reshape(joined, (joined.shape[0], joined.shape[1], 32))


@jit
def _decode(own: tl.tensor, before: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """Each strip's 32 weights."""
    if COMPILED:
        states = tl.reshape(_states(_words(own, before, BITS), 0, 1, BITS), (own.shape[0], own.shape[1], 32))
    else:  # all at once, since the interpreter pays for each operation
        end = (tl.arange(1, 33) * BITS)[None, None, :]
        low = own + (end - 1) // 32
        high = tl.load(tl.where(end > 32, low - 1, before))
        both = high.to(tl.uint64) << 32 | tl.load(low).to(tl.uint32, bitcast=True)
        states = (both >> (-end & 31).to(tl.uint64)).to(tl.uint32) & 0xFFFF
    return _values(states)


@jit
def _words(own: tl.tensor, before: tl.tensor, BITS: tl.constexpr) -> tl.tuple:
    words: tl.tuple = (tl.load(before).to(tl.uint32, bitcast=True),)
    if BITS % 2 == 0:
        for pair in tl.static_range(BITS // 2):
            both = tl.load(own.to(tl.pointer_type(tl.uint64)) + pair)
            words += (both.to(tl.uint32), (both >> 32).to(tl.uint32))
    else:
        for word in tl.static_range(BITS):
            words += (tl.load(own + word).to(tl.uint32, bitcast=True),)
    return words


@jit
def _states(words: tl.tuple, FIRST: tl.constexpr, STRIDE: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    """Of the weights FIRST, FIRST + STRIDE and so on."""
    if STRIDE < 32:
        states = tl.join(_states(words, FIRST, 2 * STRIDE, BITS), _states(words, FIRST + STRIDE, 2 * STRIDE, BITS))
    else:
        END: tl.constexpr = 32 + (FIRST + 1) * BITS
        states = _state(words[(END - 1) // 32 - 1], words[(END - 1) // 32], -END % 32, BITS)
    return states


@jit
def _state(high: tl.tensor, low: tl.tensor, SHIFT: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    """The 16 bits of two words from bit SHIFT up."""
    # States that are whole bytes apart share one shift, and each then takes one instruction to cut out.
    BYTE: tl.constexpr = (SHIFT // 8 if SHIFT < 24 else 1) if 8 % BITS == 0 or SHIFT == 8 or SHIFT == 16 else 0
    if SHIFT > 8 * BYTE:
        low = tl.inline_asm_elementwise(
            "shf.r.wrap.b32 $0, $1, $2, $3;", "=r,r,r,r", [low, high, SHIFT - 8 * BYTE], tl.uint32, True, 1
        )
    if BYTE == 1:
        state = tl.inline_asm_elementwise("prmt.b32 $0, $1, 0, 0x4421;", "=r,r", [low], tl.uint32, True, 1)
    else:
        state = low >> 8 * BYTE & 0xFFFF
    return state


@jit
def _values(states: tl.tensor) -> tl.tensor:
    """(1024 + s) × 0.00676727294921875 − 10.3828125, rounded once, where s is the sum of the hashed state's bytes."""
    hashed = states * 0x83DCD12D
    if COMPILED:
        # Adding s to the bits of the fp16 number 1024 gives 1024 + s.
        values = tl.inline_asm_elementwise(
            """{
            .reg .b32 low, high, scale, shift;
            dp4a.u32.u32 low, $1, 0x01010101, 0x6400;
            dp4a.u32.u32 high, $2, 0x01010101, 0x6400;
            prmt.b32 low, low, high, 0x5410;
            mov.b32 scale, 0x1EEE1EEE;
            mov.b32 shift, 0xC931C931;
            fma.rn.f16x2 $0, low, scale, shift;
            }""",
            "=r,r,r",
            [hashed],
            tl.float16,
            is_pure=True,
            pack=2,
        )
    else:
        s = (hashed & 255) + (hashed >> 8 & 255) + (hashed >> 16 & 255) + (hashed >> 24)
        values = ((1024 + s).to(tl.float32) * 0.00676727294921875 - 10.3828125).to(tl.float16)  # exact until the cast
    return values
