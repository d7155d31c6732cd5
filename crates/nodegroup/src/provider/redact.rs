//! Keeps the config drive out of Ironic's messages, which the Bare Metal Operator passes on too.

/// Replaces an Ironic message about the config drive, because it may quote the drive and the token in it.
pub fn redact(text: &str) -> String {
    let squeezed = text.to_ascii_lowercase().replace(['_', ' ', '-'], "");
    match ["configdrive", "userdata"].iter().any(|word| squeezed.contains(word)) {
        true => "an error about the config drive, which Ironic's own log has".to_owned(),
        false => text.to_owned(),
    }
}
