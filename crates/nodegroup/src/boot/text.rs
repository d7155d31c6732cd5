//! Files as editors and Windows save them.

use kubeocean_runtime::credential::decode_text;

/// Leaves room for the join within the megabyte that Ironic accepts.
const LARGEST: usize = 512 * 1024;

/// UTF-8 with or without a byte order mark, or the UTF-16 that Windows PowerShell writes. An error says what it is instead.
pub fn decode(file: &[u8]) -> Result<String, &'static str> {
    let text = match file {
        _ if file.len() > LARGEST => return Err("is larger than 512 KiB"),
        [0x1f, 0x8b, ..] => return Err("is compressed: store it as plain text"),
        _ => decode_text(file),
    };
    match text.filter(|text| !text.contains('\0')) {
        None => Err("is not UTF-8 text"),
        Some(text) if text.trim().is_empty() => Err("is empty"),
        Some(text) => Ok(text),
    }
}

/// Without leading blanks, and with Unix line ends if its first line has another kind.
pub fn tidy(text: &str) -> String {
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
            assert_eq!(tidy(&decode(file).unwrap()), "a\nb");
        }
        assert_eq!(tidy("a\nprintf 'b\r\n'"), "a\nprintf 'b\r\n'");
    }

    #[test]
    fn what_is_no_text_is_refused() {
        let large = vec![b'a'; LARGEST + 1];
        for (file, why) in
            [(&b"\x1f\x8b\x08"[..], "compressed"), (b"a\0", "UTF-8"), (b" \n", "empty"), (&large, "larger")]
        {
            assert!(decode(file).unwrap_err().contains(why));
        }
    }
}
