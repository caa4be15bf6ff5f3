//! Which instruction sets this CPU has.

/// An instruction set to multiply with. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Avx512,
    Avx2,
    Portable,
}

impl Kernel {
    pub(crate) const FASTEST_FIRST: [Kernel; 3] = [Kernel::Avx512, Kernel::Avx2, Kernel::Portable];

    /// The fastest kernel that this CPU can run.
    pub fn best() -> Kernel {
        Self::FASTEST_FIRST.into_iter().find(|kernel| kernel.is_available()).unwrap_or(Kernel::Portable)
    }

    /// Every kernel that this CPU can run, fastest first.
    pub fn available() -> Vec<Kernel> {
        Self::FASTEST_FIRST.into_iter().filter(|kernel| kernel.is_available()).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Kernel::Avx512 => "avx512",
            Kernel::Avx2 => "avx2",
            Kernel::Portable => "portable",
        }
    }

    pub(crate) fn is_available(self) -> bool {
        match self {
            // Narrow products and odd columns fall to the AVX2 vectors.
            #[cfg(target_arch = "x86_64")]
            Kernel::Avx512 => is_x86_feature_detected!("avx512f") && Kernel::Avx2.is_available(),
            #[cfg(target_arch = "x86_64")]
            Kernel::Avx2 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
            _ => self == Kernel::Portable,
        }
    }
}
