//! Counting the parts of a Helm 2 record before it is decoded: an empty one takes two bytes there, and hundreds in memory.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

pub const MAX_FIELDS: usize = 100_000;
/// Decoding refuses what is deeper.
const MAX_DEPTH: usize = 100;

/// The types in a record that have repeated parts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Release,
    Info,
    Status,
    Chart,
    Hook,
    /// A message whose own fields hold no repeated parts.
    Flat,
    /// A packed list, in which each byte may be an item.
    Numbers,
}

impl Part {
    fn field(self, tag: u32) -> Option<Self> {
        match (self, tag) {
            (Self::Release, 2) => Some(Self::Info),
            (Self::Release | Self::Chart, 3) => Some(Self::Chart),
            (Self::Release, 6) => Some(Self::Hook),
            (Self::Info, 1) => Some(Self::Status),
            (Self::Status, 5) | (Self::Chart, 1) => Some(Self::Flat),
            (Self::Hook, 5 | 8) => Some(Self::Numbers),
            _ => None,
        }
    }
}

/// Counts the fields of a message at every depth. It stops past `MAX_FIELDS`, and at damage, which decoding then reports.
pub fn count_fields(mut message: &[u8], part: Part, depth: usize) -> usize {
    if part == Part::Numbers {
        return message.len();
    }
    let mut count = 0;
    while count <= MAX_FIELDS
        && let Ok((tag, wire_type)) = decode_key(&mut message)
    {
        let mut field = message;
        if skip_field(wire_type, tag, &mut message, DecodeContext::default()).is_err() {
            break;
        }
        count += 1;
        if let Some(inner) = part.field(tag).filter(|_| wire_type == WireType::LengthDelimited && depth < MAX_DEPTH)
            && decode_varint(&mut field).is_ok()
        {
            count += count_fields(&field[..field.len() - message.len()], inner, depth + 1);
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::release::helm2::{Hook, Release, StoredChart};

    #[test]
    fn a_record_of_countless_empty_parts_is_refused_at_any_depth() {
        let plain = Release { name: "shop".into(), ..Release::default() };
        let with_subcharts = |count: usize| {
            let mut release = plain.clone();
            release.chart.subcharts =
                vec![StoredChart { subcharts: vec![StoredChart::default(); count], ..StoredChart::default() }];
            release
        };
        assert!(Release::unpack(with_subcharts(100).pack().as_bytes()).is_ok());
        for release in
            [with_subcharts(MAX_FIELDS), Release { hooks: vec![Hook::default(); MAX_FIELDS], ..plain.clone() }]
        {
            assert!(Release::unpack(release.pack().as_bytes()).unwrap_err().to_string().contains("more than 100000"));
        }
    }
}
