//! Returns freed heap memory to the system. By default glibc retains the memory that a job on a large project freed.

pub use system::{release_free_memory, set_trim_threshold};

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod system {
    use std::ffi::c_int;
    use std::sync::Once;

    const M_TRIM_THRESHOLD: c_int = -1;
    const TRIM_THRESHOLD_BYTES: c_int = 1 << 20;

    // SAFETY: these are glibc's signatures. Both take the allocator's locks, and accept any argument.
    unsafe extern "C" {
        safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        safe fn malloc_trim(pad: usize) -> c_int;
    }

    /// Limits the free space at the end of each thread's heap. [`release_free_memory`] does not release that
    /// space, and glibc would let it grow to 64 MB.
    pub fn set_trim_threshold() {
        static THRESHOLD_ONCE: Once = Once::new();
        THRESHOLD_ONCE.call_once(|| _ = mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES));
    }

    pub fn release_free_memory() {
        malloc_trim(0);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod system {
    pub fn set_trim_threshold() {}

    pub fn release_free_memory() {}
}
