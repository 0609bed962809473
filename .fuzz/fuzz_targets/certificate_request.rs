#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tillerguard::fuzzing::certificate_request(input));
