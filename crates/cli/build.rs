//! Rebuilds the binary when a chart gains a file, which `include_dir!` cannot notice by itself.

fn main() {
    println!("cargo::rerun-if-changed=../../charts");
}
