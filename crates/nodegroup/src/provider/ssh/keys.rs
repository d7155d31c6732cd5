//! Parses SSH host keys and private keys, in the forms in which people paste them.

use kubeocean_api::nodegroup::provider::SshHost;
use russh::keys::{self, PrivateKey, PublicKey};

use super::target::Target;
use crate::{
    boot::text,
    error::{Error, ErrorKind, Result},
};

/// Returns the keys in a `.pub` file, or in the output of `ssh-keyscan`.
pub fn host_keys(host: &SshHost) -> Result<Vec<PublicKey>> {
    let lines = host.host_key.lines().filter(|line| !line.trim_start().starts_with(['#', '@']));
    let words = lines.flat_map(str::split_whitespace);
    let keys: Vec<_> = words.filter_map(|word| keys::parse_public_key_base64(word).ok()).collect();
    if keys.is_empty() {
        let message = format!(
            "the hostKey of {} is not a whole public key: paste the line that `ssh-keyscan -t ed25519 HOST` prints",
            Target::of(host)
        );
        return Err(Error::new(ErrorKind::HostKeyInvalid, message));
    }
    Ok(keys)
}

pub fn private_key(secret: &str, file: &str) -> Result<PrivateKey> {
    // A key that was copied from a terminal has spaces at the ends of its lines.
    let file = Vec::from_iter(text::normalize(file).trim_end().lines().map(str::trim)).join("\n");
    keys::decode_secret_key(&file, None).map_err(|_| {
        let message = format!("the Secret {secret} holds no Ed25519, ECDSA or RSA private key without a passphrase");
        Error::new(ErrorKind::SecretInvalid, message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";

    #[test]
    fn a_private_key_reads_alike_with_spaces_around_its_lines() {
        let key = PrivateKey::from(keys::ssh_key::private::Ed25519Keypair::from_seed(&[1; 32]));
        let file = key.to_openssh(keys::ssh_key::LineEnding::LF).unwrap();
        for line_end in ["\n", "  \n", " \r\n", "\n  "] {
            let read = private_key("s", &file.replace('\n', line_end)).unwrap();
            assert_eq!(read.public_key(), key.public_key(), "{line_end:?}");
        }
    }

    #[test]
    fn the_examples_placeholder_is_refused_with_the_way_to_a_real_key() {
        let error = host_keys(&SshHost { host_key: "ssh-ed25519 AAAA...".into(), ..SshHost::default() }).unwrap_err();
        assert!(error.kind == ErrorKind::HostKeyInvalid && error.to_string().contains("ssh-keyscan"), "{error}");
    }

    #[test]
    fn a_host_key_is_found_wherever_it_was_copied_from() {
        let count =
            |host_key: String| host_keys(&SshHost { host_key, ..SshHost::default() }).map_or(0, |keys| keys.len());
        assert_eq!(count(format!("ssh-ed25519 {KEY} root@a\r\n")), 1);
        assert_eq!(count(format!("# a:22 SSH-2.0\na ssh-ed25519 {KEY}\n[a]:23 ssh-ed25519 {KEY}")), 2);
        assert_eq!(count(format!("@revoked a ssh-ed25519 {KEY}")), 0);
        assert_eq!(count("SHA256:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU".into()), 0);
    }
}
