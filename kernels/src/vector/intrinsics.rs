//! Implements `Vector` from a list of intrinsics.

macro_rules! vector {
    (
        $name:ident($register:ty) = [$real:ty; $lanes:literal], $features:literal, $tiles:expr,
        narrower $narrower:ty, column $column:ty,
        $splat:path, $load:path, $store:path, $add:path, $mul_add:path, |$x:ident| $has_nan:expr
        $(, in_order $class:ident, odd_tiles $odd_rows:expr $(, odd_columns $odd_columns:literal, tuning $tuning:path)?)?
        $(; $($more:tt)*)?
    ) => {
        #[derive(Clone, Copy)]
        pub struct $name($register);

        // An `unsafe` block would give the same reason each time: the trait's contract is the intrinsic's.
        #[allow(unsafe_op_in_unsafe_fn)]
        impl Vector for $name {
            type Real = $real;
            type Narrower = $narrower;
            type Column = $column;
            const LANES: usize = $lanes;
            const TILE_ROWS: &[usize] = $tiles;

            $($($more)*)?

            #[target_feature(enable = $features)]
            unsafe fn run<R: Routine<Self>>(operands: &R::Operands) -> bool {
                R::run(operands)
            }

            #[inline(always)]
            unsafe fn splat(value: $real) -> Self {
                Self($splat(value))
            }

            #[inline(always)]
            unsafe fn load(from: *const $real) -> Self {
                Self($load(from))
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut $real) {
                $store(to, self.0)
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                Self($add(self.0, other.0))
            }

            #[inline(always)]
            unsafe fn mul_add(self, factor: Self, sum: Self) -> Self {
                Self($mul_add(self.0, factor.0, sum.0))
            }

            #[inline(always)]
            unsafe fn has_nan(self) -> bool {
                let $x = self.0;
                $has_nan != 0
            }

            $(
                const ODD_TILE_ROWS: &[usize] = $odd_rows;

                $(
                    const MOST_ODD_COLUMNS: usize = $odd_columns;

                    fn tuning() -> super::Tuning {
                        $tuning()
                    }
                )?

                #[inline]
                #[target_feature(enable = $features)]
                #[allow(asm_sub_register, reason = "the register is named only in a comment")]
                unsafe fn in_order(mut self) -> Self {
                    std::arch::asm!("/* {0} */", inout($class) self.0, options(nostack, preserves_flags));
                    self
                }
            )?
        }
    };
}
pub(super) use vector;
