fn main() -> std::process::ExitCode {
    ringmill::bench::main()
}
