fn main() -> std::process::ExitCode {
    marla::main([])
}
