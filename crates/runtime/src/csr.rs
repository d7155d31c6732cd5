//! Parses the PKCS #10 request in a CertificateSigningRequest that asks for a node's certificate.
//!
//! Every approver uses this parser. The signer has a parser of its own and signs what that one reads, so this one
//! refuses anything that could be read in two ways, and anything that a kubelet would not ask for.

use std::net::IpAddr;

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::Value;
use x509_parser::{
    certification_request::X509CertificationRequest,
    extensions::{GeneralName, ParsedExtension},
    pem::parse_x509_pem,
    prelude::FromDer,
    x509::X509Name,
};

/// A node's user name is this prefix and the node's name.
pub const NODE_USER_PREFIX: &str = "system:node:";
pub const NODES_GROUP: &str = "system:nodes";

/// Everything that the signed certificate would certify.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeIdentity {
    pub node_name: String,
    pub dns_names: Vec<String>,
    /// An IPv4 address in IPv6 form is given as IPv4, because TLS clients treat the two as equal.
    pub addresses: Vec<IpAddr>,
}

/// The text is written into the request's `Denied` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CsrError {
    #[error("it cannot be read")]
    Unreadable,
    #[error("its signature is wrong")]
    WrongSignature,
    #[error("it has other attributes")]
    ExtraAttributes,
    #[error("its subject is not O=system:nodes, CN=system:node:NAME")]
    WrongSubject,
    #[error("it has an extension that a kubelet does not need")]
    ExtraExtension,
    #[error("it has a name that is neither an address nor a DNS name")]
    UnsupportedName,
    #[error("it names no address")]
    NoAlternativeNames,
}

impl NodeIdentity {
    /// Parses the field `spec.request`, which holds one PEM block in base64, and verifies its signature.
    pub fn parse(request: &Value) -> Result<Self, CsrError> {
        let ByteString(pem) = ByteString::deserialize(request).map_err(|_| CsrError::Unreadable)?;
        let (rest, block) = parse_x509_pem(&pem).map_err(|_| CsrError::Unreadable)?;
        if !pem.starts_with(b"-----BEGIN CERTIFICATE REQUEST-----") || !rest.trim_ascii().is_empty() {
            return Err(CsrError::Unreadable);
        }
        let (_, request) = X509CertificationRequest::from_der(&block.contents).map_err(|_| CsrError::Unreadable)?;
        request.verify_signature().map_err(|_| CsrError::WrongSignature)?;

        let info = &request.certification_request_info;
        if info.attributes().len() != usize::from(request.requested_extensions().is_some()) {
            return Err(CsrError::ExtraAttributes);
        }
        let node_name = node_name(&info.subject).ok_or(CsrError::WrongSubject)?;
        let mut identity = Self { node_name: node_name.to_owned(), ..Self::default() };
        let extensions: Vec<_> = request.requested_extensions().into_iter().flatten().collect();
        match extensions.as_slice() {
            [] => {}
            [ParsedExtension::SubjectAlternativeName(names)] => identity.add_alternative_names(&names.general_names)?,
            _ => return Err(CsrError::ExtraExtension),
        }
        Ok(identity)
    }

    pub fn has_alternative_names(&self) -> bool {
        !self.dns_names.is_empty() || !self.addresses.is_empty()
    }

    fn add_alternative_names(&mut self, names: &[GeneralName]) -> Result<(), CsrError> {
        if names.is_empty() {
            return Err(CsrError::NoAlternativeNames);
        }
        for name in names {
            match name {
                GeneralName::DNSName(name) => self.dns_names.push((*name).to_owned()),
                GeneralName::IPAddress(bytes) => self.addresses.push(address(bytes).ok_or(CsrError::Unreadable)?),
                _ => return Err(CsrError::UnsupportedName),
            }
        }
        Ok(())
    }
}

fn node_name<'a>(subject: &X509Name<'a>) -> Option<&'a str> {
    let organization = subject.iter_organization().next()?.as_str().ok()?;
    if organization != NODES_GROUP || subject.iter_attributes().count() != 2 {
        return None;
    }
    subject.iter_common_name().next()?.as_str().ok()?.strip_prefix(NODE_USER_PREFIX)
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|address| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use rcgen::{CertificateParams, CustomExtension, DistinguishedName, DnType, KeyPair, KeyUsagePurpose, SanType};

    use super::{CsrError::*, *};

    fn pem(change: fn(&mut CertificateParams)) -> String {
        let mut params = CertificateParams::new(["a".to_owned(), "::ffff:192.0.2.1".to_owned()]).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, NODES_GROUP);
        params.distinguished_name.push(DnType::CommonName, "system:node:a");
        change(&mut params);
        params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap()
    }

    fn parse(pem: &str) -> Result<NodeIdentity, CsrError> {
        NodeIdentity::parse(&STANDARD.encode(pem).into())
    }

    /// A request whose node name was changed after signing.
    fn tampered() -> String {
        let mut der = parse_x509_pem(pem(|_| {}).as_bytes()).unwrap().1.contents;
        let name = der.windows(6).position(|window| window == b"node:a").unwrap();
        der[name + 5] = b'b';
        format!("-----BEGIN CERTIFICATE REQUEST-----\n{}\n-----END CERTIFICATE REQUEST-----\n", STANDARD.encode(der))
    }

    fn add_alternative_names(params: &mut CertificateParams, der: &[u8]) {
        params.custom_extensions.push(CustomExtension::from_oid_content(&[2, 5, 29, 17], der.to_vec()));
    }

    #[test]
    fn a_kubelets_serving_and_client_requests_are_parsed() {
        let client = NodeIdentity { node_name: "a".into(), ..NodeIdentity::default() };
        let serving =
            NodeIdentity { dns_names: vec!["a".into()], addresses: vec![[192, 0, 2, 1].into()], ..client.clone() };
        assert_eq!(parse(&pem(|_| {})), Ok(serving));
        assert_eq!(parse(&pem(|params| params.subject_alt_names.clear())), Ok(client));
    }

    #[test]
    fn anything_that_a_kubelet_would_not_ask_for_is_refused() {
        let empty_list = pem(|params| {
            params.subject_alt_names.clear();
            add_alternative_names(params, b"\x30\x00");
        });
        for (pem, expected) in [
            ("text".to_owned(), Unreadable),
            (pem(|_| {}).repeat(2), Unreadable),
            (format!("text\n{}", pem(|_| {})), Unreadable),
            (tampered(), WrongSignature),
            (pem(|params| params.distinguished_name.push(DnType::OrganizationName, "system:masters")), WrongSubject),
            (pem(|params| params.distinguished_name.push(DnType::OrganizationalUnitName, "a")), WrongSubject),
            (pem(|params| params.distinguished_name.push(DnType::CommonName, "a")), WrongSubject),
            (pem(|params| params.key_usages.push(KeyUsagePurpose::KeyCertSign)), ExtraExtension),
            (pem(|params| add_alternative_names(params, b"\x30\x03\x82\x01b")), ExtraExtension),
            (pem(|params| params.subject_alt_names.push(SanType::URI("a:b".try_into().unwrap()))), UnsupportedName),
            (empty_list, NoAlternativeNames),
        ] {
            assert_eq!(parse(&pem), Err(expected), "{pem}");
        }
        assert_eq!(NodeIdentity::parse(&Value::Null), Err(Unreadable));
    }
}
