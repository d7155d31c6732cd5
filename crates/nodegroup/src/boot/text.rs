//! Decodes text files, whichever encoding and line endings their editor used.

use kubeocean_runtime::credential::decode_text;

/// This leaves room for the join script within the megabyte that Ironic accepts.
const MAX_BYTES: usize = 512 * 1024;

/// Each text continues the name of a file or of a Secret's key.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TextError {
    #[error("is larger than 512 KiB")]
    TooLarge,
    #[error("is compressed: store it as plain text")]
    Compressed,
    #[error("is not UTF-8 text")]
    NotText,
    #[error("is empty")]
    Empty,
}

/// Accepts UTF-8 with or without a byte order mark, and the UTF-16 that Windows PowerShell writes.
pub fn decode(file: &[u8]) -> Result<String, TextError> {
    let text = match file {
        _ if file.len() > MAX_BYTES => return Err(TextError::TooLarge),
        [0x1f, 0x8b, ..] => return Err(TextError::Compressed),
        _ => decode_text(file),
    };
    match text.filter(|text| !text.contains('\0')) {
        None => Err(TextError::NotText),
        Some(text) if text.trim().is_empty() => Err(TextError::Empty),
        Some(text) => Ok(text),
    }
}

/// Removes leading white space, and converts the line endings to Unix ones if the first line has another kind.
pub fn normalize(text: &str) -> String {
    let text = text.trim_start();
    match text.find(['\r', '\n']).map(|end| &text[end..]) {
        Some(rest) if rest.starts_with("\r\n") => text.replace("\r\n", "\n"),
        Some(rest) if !rest.contains('\n') => text.replace('\r', "\n"),
        _ => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_from_windows_reads_like_any_other() {
        for file in [
            &b"a\nb"[..],
            b"\xef\xbb\xbfa\r\nb",
            b"\xff\xfea\0\r\0\n\0b\0",
            b"\xfe\xff\0a\0\n\0b",
            b"\r\n a\nb",
            b"a\rb",
        ] {
            assert_eq!(normalize(&decode(file).unwrap()), "a\nb");
        }
        assert_eq!(normalize("a\nprintf 'b\r\n'"), "a\nprintf 'b\r\n'");
    }

    #[test]
    fn what_is_no_text_is_refused() {
        let large = vec![b'a'; MAX_BYTES + 1];
        for (file, expected) in [
            (&b"\x1f\x8b\x08"[..], TextError::Compressed),
            (b"a\0", TextError::NotText),
            (b" \n", TextError::Empty),
            (&large, TextError::TooLarge),
        ] {
            assert_eq!(decode(file), Err(expected));
        }
    }
}
