fn main() {
    // `include_dir!` cannot tell cargo what it has read.
    println!("cargo::rerun-if-changed=runner/scaffold");
    println!("cargo::rerun-if-changed=runner/dashboard");
}
