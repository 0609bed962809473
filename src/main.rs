use std::process::ExitCode;

fn main() -> ExitCode {
    tillerguard::main()
}
