#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| tillerguard::fuzzing::image_name(input));
