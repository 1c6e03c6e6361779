//! BSON's numbers, and the exact conversions between them.

use super::{Value, kind};

/// A number of any BSON type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i64),
    Double(f64),
    Decimal(Decimal),
    /// A decimal128 that is NaN or infinite.
    NonFiniteDecimal(f64),
}

/// `coefficient` × 10^`exponent`
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decimal {
    pub coefficient: i128,
    pub exponent: i32,
}

const MANTISSA_END: u128 = 1 << 53;

impl Value<'_> {
    #[inline]
    pub(crate) fn as_number(self) -> Option<Number> {
        Some(match self.kind {
            kind::INT32 => Number::Integer(i32::from_le_bytes(self.fixed()).into()),
            kind::INT64 => Number::Integer(i64::from_le_bytes(self.fixed())),
            kind::DOUBLE => Number::Double(f64::from_le_bytes(self.fixed())),
            kind::DECIMAL => decimal128(u128::from_le_bytes(self.fixed())),
            _ => return None,
        })
    }
}

/// IEEE 754's binary integer encoding, in which an oversized coefficient means zero.
fn decimal128(bits: u128) -> Number {
    let negative = bits >> 127 == 1;
    let (exponent, coefficient) = match (bits >> 122) & 0x1F {
        0x1F => return Number::NonFiniteDecimal(f64::NAN),
        0x1E => return Number::NonFiniteDecimal(if negative { f64::NEG_INFINITY } else { f64::INFINITY }),
        0x18.. => (bits >> 111, 0),
        _ => (bits >> 113, (bits & ((1 << 113) - 1)) as i128),
    };
    let coefficient = if coefficient < 10_i128.pow(34) { coefficient } else { 0 };
    let exponent = (exponent & 0x3FFF) as i32 - 6176;
    Number::Decimal(Decimal { coefficient: if negative { -coefficient } else { coefficient }, exponent })
}

impl Number {
    /// The 64-bit integer that equals it.
    pub fn exact_integer(self) -> Option<i64> {
        match self {
            Self::Integer(value) => Some(value),
            _ => self.exact_decimal()?.scaled(0).filter(|(_, exact)| *exact)?.0.try_into().ok(),
        }
    }

    /// The nearest double, and whether it is equal.
    pub fn nearest_double(self) -> (f64, bool) {
        match self {
            Self::Integer(value) => (value as f64, value as f64 as i128 == i128::from(value)),
            Self::Double(value) | Self::NonFiniteDecimal(value) => (value, true),
            Self::Decimal(value) => {
                let nearest = format!("{}e{}", value.coefficient, value.exponent).parse().expect("it is a number");
                (nearest, value.is_a_double())
            }
        }
    }

    /// Its decimal digits, unless they are too many: the double 0.1 has 55.
    pub fn exact_decimal(self) -> Option<Decimal> {
        match self {
            Self::Integer(value) => Some(Decimal { coefficient: value.into(), exponent: 0 }),
            Self::Decimal(value) => Some(value),
            Self::Double(0.0) => Some(Decimal { coefficient: 0, exponent: 0 }),
            Self::Double(value) if value.is_normal() => {
                let mantissa = (value.to_bits() & ((1 << 52) - 1)) | 1 << 52;
                let twos = ((value.to_bits() >> 52) & 0x7FF) as i32 - 1075 + mantissa.trailing_zeros() as i32;
                let odd = i128::from(mantissa >> mantissa.trailing_zeros()) * value.signum() as i128;
                let base: i128 = if twos < 0 { 5 } else { 2 };
                Some(Decimal {
                    coefficient: odd.checked_mul(base.checked_pow(twos.unsigned_abs())?)?,
                    exponent: twos.min(0),
                })
            }
            _ => None,
        }
    }

    /// The digits that a person would write: for a double, the fewest that read back as it.
    pub fn written_decimal(self) -> Option<Decimal> {
        let Self::Double(value) = self else { return self.exact_decimal() };
        let text = format!("{value:e}");
        let (digits, exponent) = text.split_once('e')?;
        let fraction = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
        Some(Decimal {
            coefficient: digits.replace('.', "").parse().ok()?,
            exponent: exponent.parse::<i32>().ok()? - fraction,
        })
    }
}

impl Decimal {
    /// Without trailing zeros, so that equal values are the same.
    pub fn normalized(mut self) -> Self {
        if self.coefficient == 0 {
            self.exponent = 0;
        }
        while self.coefficient != 0 && self.coefficient % 10 == 0 {
            (self.coefficient, self.exponent) = (self.coefficient / 10, self.exponent + 1);
        }
        self
    }

    /// The value times 10^`scale`, rounded half up, and whether that is exact. Nothing beyond 38 digits.
    pub fn scaled(self, scale: u8) -> Option<(i128, bool)> {
        let shift = self.exponent + i32::from(scale);
        let scaled = match (self.coefficient, 10_i128.checked_pow(shift.unsigned_abs())) {
            (0, _) => (0, true),
            (coefficient, power) if shift >= 0 => (coefficient.checked_mul(power?)?, true),
            (_, None) => (0, false),
            (coefficient, Some(power)) => {
                let rest = coefficient % power;
                (coefficient / power + if rest.abs() >= power / 2 { coefficient.signum() } else { 0 }, rest == 0)
            }
        };
        (scaled.0.unsigned_abs() < 10_u128.pow(38)).then_some(scaled)
    }

    /// A double is an odd number below 2^53 times a power of two, so the fives must multiply in or divide out.
    fn is_a_double(self) -> bool {
        let Self { coefficient, exponent } = self.normalized();
        let odd = coefficient.unsigned_abs().checked_shr(coefficient.trailing_zeros()).unwrap_or(0);
        let mantissa = 5_u128.checked_pow(exponent.unsigned_abs()).and_then(|fives| match exponent {
            0.. => odd.checked_mul(fives),
            _ => odd.is_multiple_of(fives).then(|| odd / fives),
        });
        mantissa.is_some_and(|mantissa| mantissa < MANTISSA_END)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decimal(text: &str) -> Number {
        decimal128(u128::from_le_bytes(text.parse::<bson::Decimal128>().unwrap().bytes()))
    }

    #[test]
    fn conversions_know_when_they_are_exact() {
        assert_eq!(decimal("-12.500").nearest_double(), (-12.5, true));
        assert_eq!(decimal("0.1").nearest_double(), (0.1, false));
        assert_eq!(decimal("1E+22").nearest_double(), (1e22, true));
        assert_eq!(decimal("1E+23").nearest_double(), (1e23, false));
        assert_eq!(Number::Integer(i64::MAX).nearest_double(), (2_f64.powi(63), false));
        assert_eq!(decimal("7.00").exact_integer(), Some(7));
        assert_eq!(Number::Double(-(2_f64.powi(63))).exact_integer(), Some(i64::MIN));
        assert_eq!(Number::Double(2_f64.powi(63)).exact_integer(), None);
        assert_eq!(Number::Double(5.5).exact_integer(), None);
    }

    #[test]
    fn scaling_rounds_half_away_from_zero_and_stops_at_38_digits() {
        let scaled = |number: Number, scale| number.written_decimal().unwrap().scaled(scale);
        assert_eq!(scaled(decimal("-1.25"), 1), Some((-13, false)));
        assert_eq!(scaled(Number::Double(0.1), 3), Some((100, true)));
        assert_eq!(scaled(decimal("1E-6000"), 18), Some((0, false)));
        assert_eq!(scaled(decimal("1E+20"), 18), None);
    }
}
