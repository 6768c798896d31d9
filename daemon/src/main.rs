//! The `tactus` binary.

fn main() {
    // SAFETY: no other thread exists yet, so nothing can be reading the environment.
    #[allow(unsafe_code)]
    unsafe {
        for (name, value) in tactus_models::Runtime::ENVIRONMENT
            .into_iter()
            .chain([tactus::bus::ENVIRONMENT])
        {
            std::env::set_var(name, value);
        }
    }

    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        tactus::service::vitals::after_panic(panic, &report)
    }));

    tactus_drivers::camera::realsense::exit(tactus::cli::main())
}
