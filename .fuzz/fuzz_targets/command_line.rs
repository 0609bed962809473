#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| tillerguard::fuzzing::command_line(input));
