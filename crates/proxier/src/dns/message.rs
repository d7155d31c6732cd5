//! Reading and rewriting DNS messages. Nothing here does I/O.

use std::{collections::HashMap, net::IpAddr};

use domain::{
    base::{
        Message, MessageBuilder, Name, ParsedName, Record, StaticCompressor, ToName,
        iana::{Opcode, Rcode, Rtype},
        message::Section,
    },
    rdata::{A, Aaaa, AllRecordData},
};

use super::Transport;

/// What every client takes over UDP.
const PLAIN_UDP_BYTES: u16 = 512;

type AnyRecord<'a> = Record<ParsedName<&'a [u8]>, AllRecordData<&'a [u8], ParsedName<&'a [u8]>>>;

pub struct Query<'a>(&'a Message<[u8]>);

pub struct Answer<'a>(&'a Message<[u8]>);

/// An A or AAAA record.
pub struct AddressRecord {
    /// Among all records of its message.
    pub position: usize,
    /// In lower case, without a final dot.
    pub name: String,
    pub address: IpAddr,
    pub is_additional: bool,
}

/// The name under which an address's PTR record is, in the form of [`Query::reverse_name`].
pub fn reverse_name(address: IpAddr) -> Option<String> {
    Name::<Vec<u8>>::reverse_from_addr(address).ok().map(|name| plain(&name))
}

fn plain(name: &impl std::fmt::Display) -> String {
    name.to_string().to_ascii_lowercase()
}

impl<'a> Query<'a> {
    /// `None` for what is too short, or is itself an answer: replying to that could start a loop.
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        Message::from_slice(bytes).ok().filter(|message| !message.header().qr()).map(Self)
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.0.as_slice()
    }

    /// The code with which it is turned away, if it is anything but one ordinary question.
    pub fn fault(&self) -> Option<Rcode> {
        if self.0.header().opcode() != Opcode::QUERY {
            Some(Rcode::NOTIMP)
        } else if self.0.sole_question().is_err() {
            Some(Rcode::FORMERR)
        } else {
            self.0.is_xfr().then_some(Rcode::REFUSED)
        }
    }

    pub fn failure(&self, code: Rcode) -> Vec<u8> {
        let mut reply = MessageBuilder::new_vec().start_error(self.0, code);
        reply.header_mut().set_ra(true);
        reply.finish()
    }

    /// The largest reply that its client takes.
    pub fn size_limit(&self, transport: Transport) -> usize {
        match transport {
            Transport::Tcp => u16::MAX,
            Transport::Udp => self.0.opt().map_or(0, |options| options.udp_payload_size()).max(PLAIN_UDP_BYTES),
        }
        .into()
    }

    /// The name that it asks for the PTR record of.
    pub fn reverse_name(&self) -> Option<String> {
        self.0
            .first_question()
            .filter(|question| question.qtype() == Rtype::PTR)
            .map(|question| plain(question.qname()))
    }

    /// The same query, for the PTR record of another address.
    pub fn reversing(&self, address: IpAddr) -> Option<Vec<u8>> {
        let mut query = MessageBuilder::new_vec().question();
        *query.header_mut() = self.0.header();
        query.push((Name::<Vec<u8>>::reverse_from_addr(address).ok()?, Rtype::PTR)).ok()?;
        Some(query.finish())
    }
}

impl<'a> Answer<'a> {
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        Message::from_slice(bytes).ok().filter(|message| message.header().qr()).map(Self)
    }

    /// `None` if any record is damaged, since that could hide an address.
    fn records(&self) -> Option<Vec<(AnyRecord<'a>, Section)>> {
        // The iterator takes a damaged question for a message without records.
        self.0.answer().ok()?;
        self.0
            .iter()
            .map(|item| item.ok().and_then(|(record, section)| Some((record.into_any_record().ok()?, section))))
            .collect()
    }

    pub fn addresses(&self) -> Option<Vec<AddressRecord>> {
        let with_address = |(position, (record, section)): (usize, (AnyRecord, Section))| {
            let address = match record.data() {
                AllRecordData::A(data) => data.addr().into(),
                AllRecordData::Aaaa(data) => data.addr().into(),
                _ => return None,
            };
            Some(AddressRecord {
                position,
                name: plain(record.owner()),
                address,
                is_additional: section != Section::Answer,
            })
        };
        Some(self.records()?.into_iter().enumerate().filter_map(with_address).collect())
    }

    /// The reply to `query`, with its own question, and other addresses in some records. `None` drops a record.
    pub fn rewritten(
        &self,
        query: &Query,
        replacements: &HashMap<usize, Option<IpAddr>>,
        limit: usize,
    ) -> Option<Vec<u8>> {
        let (question, answered) = (query.0.first_question()?, self.0.first_question());
        let mut records = Vec::new();
        for (position, (record, section)) in self.records()?.into_iter().enumerate() {
            let is_answered_name = answered.as_ref().is_some_and(|answered| answered.qname().name_eq(record.owner()));
            let owner: Name<Vec<u8>> =
                if is_answered_name { question.qname().to_name() } else { record.owner().to_name() };
            let (class, ttl) = (record.class(), record.ttl());
            let data = match replacements.get(&position) {
                None => record.into_data(),
                Some(None) => continue,
                Some(Some(IpAddr::V4(address))) => A::new(*address).into(),
                Some(Some(IpAddr::V6(address))) => Aaaa::new(*address).into(),
            };
            records.push((Record::new(owner, class, ttl, data), section));
        }
        let of =
            |wanted: Section| records.iter().filter(move |(_, section)| *section == wanted).map(|(record, _)| record);

        let mut reply = MessageBuilder::from_target(StaticCompressor::new(Vec::new())).ok()?.question();
        *reply.header_mut() = self.0.header();
        // No signature covers the new addresses.
        reply.header_mut().set_ad(false);
        reply.push(question).ok()?;
        let mut reply = reply.answer();
        of(Section::Answer).try_for_each(|record| reply.push(record)).ok()?;
        let mut reply = reply.authority();
        of(Section::Authority).try_for_each(|record| reply.push(record)).ok()?;
        let mut reply = reply.additional();
        of(Section::Additional).try_for_each(|record| reply.push(record)).ok()?;
        if reply.as_slice().len() <= limit {
            return Some(reply.finish().into_target());
        }
        // The client asks again over TCP.
        let mut reply = reply.answer();
        reply.rewind();
        reply.header_mut().set_tc(true);
        Some(reply.finish().into_target())
    }
}
