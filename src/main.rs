fn main() -> std::process::ExitCode {
    ringmill::main()
}
