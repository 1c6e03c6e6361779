//! The libFuzzer program. `scripts/fuzz` builds and runs it.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| docweir_testkit::fuzz::run(bytes));
