fn main() -> std::process::ExitCode {
    edgeval::cli::main()
}
