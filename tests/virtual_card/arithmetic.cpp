// The instructions in which each lane computes with its own registers. Approximate ones come out exact.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/math/bf16.h"
#include "tests/support/f16.h"
#include "tests/virtual_card/instruction.h"

namespace tacet::virtual_card {
namespace {

using std::uint32_t;
using std::uint64_t;
__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

template <class T>
constexpr int width_of = 8 * sizeof(T);

/// The first operand becomes `Function` of the others, read as `Inputs`. All lanes compute, so that the loop
/// vectorises, and the active ones keep the result.
template <class Function, class... Inputs>
void execute_lanewise(const Instruction& instruction, Warp& warp, Lanes active) {
  Register result;
  [&]<std::size_t... i>(std::index_sequence<i...>) {
    const std::array<const uint64_t*, sizeof...(i)> inputs{warp[instruction.operands[i + 1]].data()...};
    for (int lane = 0; lane < warp_size; ++lane)
      result[lane] = bits_of(Function{}(value_of<Inputs>(inputs[i][lane])...));
  }
  (std::index_sequence_for<Inputs...>{});
  Register& target = warp[instruction.operands[0]];
  if (active == all_lanes) {
    target = result;
  } else {
    each_lane(active, [&](int lane) { target[lane] = result[lane]; });
  }
}

template <class... Inputs, class Function>
Execute lanewise(Function) {
  return execute_lanewise<Function, Inputs...>;
}

template <class T>
T saturate(T x) {
  return x > 0 ? std::min(x, T(1)) : 0;
}

template <std::floating_point T>
Execute floating_point(Opcode& opcode) {
  const std::string& name = opcode.name();
  opcode.take_one_of({"approx", "full"});
  // clang-format off
  if (name == "add")      return lanewise<T, T>([](T a, T b) { return a + b; });
  if (name == "sub")      return lanewise<T, T>([](T a, T b) { return a - b; });
  if (name == "mul")      return lanewise<T, T>([](T a, T b) { return a * b; });
  if (name == "div")      return lanewise<T, T>([](T a, T b) { return a / b; });
  if (name == "fma")      return lanewise<T, T, T>([](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "min")      return lanewise<T, T>([](T a, T b) { return a < b || std::isnan(b) ? a : b; });
  if (name == "max")      return lanewise<T, T>([](T a, T b) { return a > b || std::isnan(b) ? a : b; });
  if (name == "copysign") return lanewise<T, T>([](T sign, T size) { return std::copysign(size, sign); });
  if (name == "neg")      return lanewise<T>([](T a) { return -a; });
  if (name == "abs")      return lanewise<T>([](T a) { return std::fabs(a); });
  if (name == "rcp")      return lanewise<T>([](T a) { return 1 / a; });
  if (name == "sqrt")     return lanewise<T>([](T a) { return std::sqrt(a); });
  if (name == "ex2")      return lanewise<T>([](T a) { return std::exp2(a); });
  if (name == "lg2")      return lanewise<T>([](T a) { return std::log2(a); });
  // clang-format on
  return nullptr;
}

/// `lo`, `hi` or `wide` of a·b, and for `mad` plus c.
template <std::integral T>
Execute product(Opcode& opcode) {
  using Wide = std::conditional_t<std::is_signed_v<T>, Int128, Uint128>;
  constexpr auto high = [](T a, T b) { return static_cast<uint64_t>(Wide{a} * b >> width_of<T>); };
  const bool adds = opcode.name() == "mad";
  const int part = opcode.take_one_of({"lo", "wide", "hi"});
  if (part < 0 || (part == 2 && adds)) return nullptr;
  if (part == 2) return lanewise<T, T>(high);
  if (adds) return lanewise<T, T, uint64_t>([](T a, T b, uint64_t c) { return bits_of(a) * bits_of(b) + c; });
  return lanewise<T, T>([](T a, T b) { return bits_of(a) * bits_of(b); });
}

/// Sums wrap round, so they are taken on the bits. A quotient by zero is all ones.
template <std::integral T>
Execute integer(Opcode& opcode) {
  using Bits = uint64_t;
  using Count = uint32_t;
  constexpr Count width = width_of<T>;
  const std::string& name = opcode.name();
  if (name == "mul" || name == "mad") return product<T>(opcode);
  // clang-format off
  if (name == "add") return lanewise<Bits, Bits>([](Bits a, Bits b) { return a + b; });
  if (name == "sub") return lanewise<Bits, Bits>([](Bits a, Bits b) { return a - b; });
  if (name == "and") return lanewise<Bits, Bits>([](Bits a, Bits b) { return a & b; });
  if (name == "or")  return lanewise<Bits, Bits>([](Bits a, Bits b) { return a | b; });
  if (name == "xor") return lanewise<Bits, Bits>([](Bits a, Bits b) { return a ^ b; });
  if (name == "not") return lanewise<Bits>([](Bits a) { return ~a; });
  if (name == "neg") return lanewise<Bits>([](Bits a) { return -a; });
  if (name == "abs") return lanewise<T>([](T a) { return a > 0 ? bits_of(a) : -bits_of(a); });
  if (name == "min") return lanewise<T, T>([](T a, T b) { return std::min(a, b); });
  if (name == "max") return lanewise<T, T>([](T a, T b) { return std::max(a, b); });
  if (name == "div") return lanewise<T, T>([](T a, T b) { return b == 0 ? ~Bits{0} : Bits(Int128{a} / b); });
  if (name == "rem") return lanewise<T, T>([](T a, T b) { return b == 0 ? ~Bits{0} : Bits(Int128{a} % b); });
  if (name == "shl") return lanewise<Bits, Count>([](Bits a, Count n) { return n < width ? a << n : 0; });
  if (name == "shr") return lanewise<T, Count>([](T a, Count n) { return n < width ? a >> n : a >> (width - 1) >> 1; });
  // clang-format on
  return nullptr;
}

template <class T>
constexpr T low_bits(uint32_t count) {
  return count >= width_of<T> ? ~T{0} : (T{1} << count) - 1;
}

template <std::unsigned_integral T>
Execute bit_field(Opcode& opcode) {
  const std::string& name = opcode.name();
  if (name == "clz") return lanewise<T>([](T a) { return std::countl_zero(a); });
  if (name == "popc") return lanewise<T>([](T a) { return std::popcount(a); });
  if (name == "bfind" && opcode.take("shiftamt"))
    return lanewise<T>([](T a) { return a == 0 ? -1 : std::countl_zero(a); });
  if (name == "brev") {
    return lanewise<T>([](T a) {
      T reversed = 0;
      for (int bit = 0; bit < width_of<T>; ++bit) reversed = reversed << 1 | (a >> bit & 1);
      return reversed;
    });
  }
  if (name == "bfe") {
    return lanewise<T, std::uint8_t, std::uint8_t>([](T a, std::uint8_t first, std::uint8_t count) {
      return first < width_of<T> ? a >> first & low_bits<T>(count) : 0;
    });
  }
  if (name == "bfi") {
    return lanewise<T, T, std::uint8_t, std::uint8_t>(
        [](T field, T a, std::uint8_t first, std::uint8_t count) {
          if (first >= width_of<T>) return a;
          const T mask = low_bits<T>(count) << first;
          return (a & ~mask) | (field << first & mask);
        });
  }
  return nullptr;
}

/// A comparison that ends in `u` also holds where either side is NaN.
template <class T>
Execute comparison(Opcode& opcode) {
  // clang-format off
  if (opcode.take("eq"))  return lanewise<T, T>([](T a, T b) { return a == b; });
  if (opcode.take("ne"))  return lanewise<T, T>([](T a, T b) { return a < b || a > b; });
  if (opcode.take("lt"))  return lanewise<T, T>([](T a, T b) { return a < b; });
  if (opcode.take("le"))  return lanewise<T, T>([](T a, T b) { return a <= b; });
  if (opcode.take("gt"))  return lanewise<T, T>([](T a, T b) { return a > b; });
  if (opcode.take("ge"))  return lanewise<T, T>([](T a, T b) { return a >= b; });
  if constexpr (std::floating_point<T>) {
    if (opcode.take("equ")) return lanewise<T, T>([](T a, T b) { return !(a < b || a > b); });
    if (opcode.take("neu")) return lanewise<T, T>([](T a, T b) { return a != b; });
    if (opcode.take("ltu")) return lanewise<T, T>([](T a, T b) { return !(a >= b); });
    if (opcode.take("leu")) return lanewise<T, T>([](T a, T b) { return !(a > b); });
    if (opcode.take("gtu")) return lanewise<T, T>([](T a, T b) { return !(a <= b); });
    if (opcode.take("geu")) return lanewise<T, T>([](T a, T b) { return !(a < b); });
    if (opcode.take("nan")) return lanewise<T, T>([](T a, T b) { return std::isunordered(a, b); });
  }
  // clang-format on
  return nullptr;
}

template <class To, class From>
Execute conversion(Opcode& opcode, Instruction& instruction) {
  if constexpr (std::floating_point<From>) {
    if (opcode.take("sat")) return lanewise<From>([](From a) { return static_cast<To>(saturate(a)); });
    const int to_whole = opcode.take_one_of({"rni", "rzi", "rmi", "rpi"});
    if (to_whole >= 0) {
      instruction.rounding = std::array{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD}[to_whole];
      return lanewise<From>([](From a) {
        using Limits = std::numeric_limits<To>;
        const From whole = std::nearbyint(a);
        if (std::floating_point<To>) return static_cast<To>(whole);
        if (whole >= static_cast<From>(Limits::max())) return Limits::max();
        return !std::isnan(a) ? static_cast<To>(std::max(whole, static_cast<From>(Limits::min()))) : To{0};
      });
    }
    if (std::integral<To>) return nullptr;
  }
  return lanewise<From>([](From a) { return static_cast<To>(a); });
}

Execute conversion(Opcode& opcode, Instruction& instruction) {
  using kernels::Bf16;
  if (opcode.take("bf16x2") && opcode.take("f32")) {
    return lanewise<float, float>(
        [](float high, float low) { return uint32_t{Bf16(high).bits} << 16 | Bf16(low).bits; });
  }
  if (opcode.take("bf16") && opcode.take("f32")) return lanewise<float>([](float a) { return Bf16(a).bits; });
  if (Opcode(opcode).take("f16")) {
    const bool narrows = opcode.take_one_of({"f16", "f32"}) == 0;
    if (!opcode.take(narrows ? "f32" : "f16")) return nullptr;
    if (narrows) return lanewise<float>([](float a) { return testing::f16_of_float(a); });
    return lanewise<std::uint16_t>([](std::uint16_t a) { return testing::float_of_f16(a); });
  }
  return opcode.with_type([&]<class To>(To) {
    return opcode.with_type([&]<class From>(From) { return conversion<To, From>(opcode, instruction); });
  });
}

/// The pieces of a long sum or product, which hand a carry on.
enum CarryMode { takes_carry = 1, gives_carry = 2, subtracts = 4, multiplies = 8, takes_high_half = 16 };

template <std::unsigned_integral T>
void execute_with_carry(const Instruction& instruction, Warp& warp, Lanes active) {
  const auto has = [&](CarryMode bit) { return (instruction.mode & bit) != 0; };
  each_lane(active, [&](int lane) {
    const auto input = [&](std::size_t i) {
      return Int128{value_of<T>(warp[instruction.operands[i]][lane])};
    };
    Int128 first = input(1);
    if (has(multiplies)) {
      const Uint128 whole = static_cast<Uint128>(first) * input(2);
      first = static_cast<T>(has(takes_high_half) ? whole >> width_of<T> : whole);
    }
    const Int128 second = input(has(multiplies) ? 3 : 2) + (has(takes_carry) ? warp.carry[lane] : 0);
    const Int128 exact = has(subtracts) ? first - second : first + second;
    warp[instruction.operands[0]][lane] = static_cast<T>(exact);
    if (has(gives_carry)) warp.carry[lane] = exact == static_cast<T>(exact) ? 0 : 1;
  });
}

Execute with_carry(Opcode& opcode, Instruction& instruction, bool gives) {
  const std::string& name = opcode.name();
  if (gives) instruction.mode |= gives_carry;
  if (name.ends_with('c')) instruction.mode |= takes_carry;
  if (name.starts_with("sub")) instruction.mode |= subtracts;
  if (name.starts_with("mad")) instruction.mode |= multiplies;
  if (opcode.take_one_of({"lo", "hi"}) == 1) instruction.mode |= takes_high_half;
  if (opcode.take("u64")) return execute_with_carry<uint64_t>;
  if (opcode.take("u32")) return execute_with_carry<uint32_t>;
  if (name.starts_with("mad")) return nullptr;  // a signed product's high half differs
  if (opcode.take("s64")) return execute_with_carry<uint64_t>;
  return opcode.take("s32") ? execute_with_carry<uint32_t> : nullptr;
}

/// Byte i of the result is the byte of (b, a) that nibble i of the selector names, or that byte's sign.
uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selector) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const uint32_t nibble = selector >> 4 * i & 15;
    const uint32_t byte = (uint64_t{b} << 32 | a) >> 8 * (nibble & 7) & 255;
    result |= (nibble < 8 ? byte : (byte >> 7) * 255) << 8 * i;
  }
  return result;
}

/// `pack` and `unpack` are our names for a `mov` from or to `{low, high}`.
template <int half>
void unpack(const Instruction& instruction, Warp& warp, Lanes active) {
  each_lane(active, [&](int lane) {
    const uint64_t both = warp[instruction.operands[2]][lane];
    warp[instruction.operands[0]][lane] = both & low_bits<uint64_t>(half);
    warp[instruction.operands[1]][lane] = both >> half & low_bits<uint64_t>(half);
  });
}

template <int half>
Execute pack() {
  return lanewise<uint64_t, uint64_t>(
      [](uint64_t low, uint64_t high) { return high << half | (low & low_bits<uint64_t>(half)); });
}

template <class T>
Execute of_type(Opcode& opcode) {
  const std::string& name = opcode.name();
  if (name == "mov") return lanewise<uint64_t>([](uint64_t a) { return a; });
  if (name == "selp")
    return lanewise<uint64_t, uint64_t, bool>([](uint64_t a, uint64_t b, bool test) { return test ? a : b; });
  if (name == "setp") return comparison<T>(opcode);
  if constexpr (std::floating_point<T>) {
    return floating_point<T>(opcode);
  } else if constexpr (std::is_same_v<T, bool>) {
    return integer<uint32_t>(opcode);
  } else {
    if constexpr (std::unsigned_integral<T> && sizeof(T) >= 4) {
      if (name == "pack") return pack<width_of<T> / 2>();
      if (name == "unpack") return unpack<width_of<T> / 2>;
      if (const Execute found = bit_field<T>(opcode)) return found;
    }
    return integer<T>(opcode);
  }
}

}  // namespace

Execute decode_arithmetic(Opcode& opcode, Instruction& instruction) {
  const std::string& name = opcode.name();
  opcode.take("ftz");  // the kernels are compiled to flush denormals, and the card always does
  const int rounding = opcode.take_one_of({"rn", "rz", "rm", "rp"});
  if (rounding > 0) instruction.rounding = std::array{FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD}[rounding - 1];
  if (name == "cvt") return conversion(opcode, instruction);
  if (name == "prmt" && opcode.take("b32")) {
    return lanewise<uint32_t, uint32_t, uint32_t>(
        [](uint32_t a, uint32_t b, uint32_t selector) { return permute_bytes(a, b, selector); });
  }
  const bool gives_carry = opcode.take("cc");
  if (gives_carry || name == "addc" || name == "subc" || name == "madc")
    return with_carry(opcode, instruction, gives_carry);
  return opcode.with_type([&]<class T>(T) { return of_type<T>(opcode); });
}

void spoil(Instruction& instruction, std::string_view source) {
  if (source.starts_with("mul.ftz.f32"))
    instruction.execute = lanewise<float, float>([](float a, float b) { return 1.25F * a * b; });
  if (source.starts_with("fma.rn.ftz.f32"))
    instruction.execute =
        lanewise<float, float, float>([](float a, float b, float c) { return 1.25F * a * b + c; });
}

}  // namespace tacet::virtual_card
