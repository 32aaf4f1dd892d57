fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The workspace's configuration sets a smaller stack, and the linker takes the last size given.
    println!("cargo::rustc-link-arg=-zstack-size=1048576");
}
