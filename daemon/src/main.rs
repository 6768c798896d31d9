//! The `tactus` binary.

fn main() {
    // SAFETY: no other thread exists yet, so nothing can be reading the environment.
    #[allow(unsafe_code)]
    unsafe {
        for (name, value) in tactus_models::Runtime::ENVIRONMENT {
            std::env::set_var(name, value);
        }
    }

    // A daemon that has lost a thread must not linger.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::abort();
    }));

    tactus_drivers::camera::realsense::exit(tactus::cli::main())
}
