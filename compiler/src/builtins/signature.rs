//! Reads the Itanium-mangled names of built-in functions.

/// A function's name and parameters, without qualifiers of any kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    pub name: String,
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// A primitive type's code, or another type's name.
    Named(String),
    Vector(usize, Box<Self>),
    Pointer(Box<Self>),
}

/// A function's name as the source spells it.
pub fn plain_name(symbol: &str) -> &str {
    let name = symbol.strip_prefix("_Z").and_then(|rest| Reader::new(rest).name());
    name.unwrap_or(symbol)
}

impl Signature {
    pub fn parse(symbol: &str) -> Option<Self> {
        // No built-in's name is this long, and the limit bounds the reader's recursion.
        let mut reader = Reader::new(symbol.strip_prefix("_Z").filter(|rest| rest.len() < 256)?);
        let name = reader.name()?.to_owned();
        let mut parameters = Vec::new();
        while !reader.rest.is_empty() {
            parameters.push(reader.parameter()?);
        }
        Some(Self { name, parameters })
    }

    /// The overload that does to one element what this one does to each.
    pub fn for_one_element(&self) -> Self {
        let mut name = self.name.clone();
        if name.starts_with("convert_") {
            name.retain(|letter| !letter.is_ascii_digit());
        }
        Self { name, parameters: self.parameters.iter().map(Parameter::element).collect() }
    }
}

impl Parameter {
    fn element(&self) -> Self {
        match self {
            Self::Named(_) => self.clone(),
            Self::Vector(_, element) => (**element).clone(),
            Self::Pointer(target) => Self::Pointer(target.element().into()),
        }
    }
}

struct Reader<'a> {
    rest: &'a str,
    /// The types that a later parameter may refer back to.
    seen: Vec<Parameter>,
}

impl<'a> Reader<'a> {
    fn new(rest: &'a str) -> Self {
        Self { rest, seen: Vec::new() }
    }

    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, length: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length)?;
        Some(taken)
    }

    fn number(&mut self) -> Option<usize> {
        self.take(self.rest.bytes().take_while(u8::is_ascii_digit).count())?.parse().ok()
    }

    fn name(&mut self) -> Option<&'a str> {
        let length = self.number()?;
        self.take(length)
    }

    fn parameter(&mut self) -> Option<Parameter> {
        let parameter = if self.skip("P") {
            self.skip_qualifiers();
            // With its qualifiers the target counts as a type of its own, even where none is spelled.
            let target = self.parameter()?;
            self.seen.push(target.clone());
            Parameter::Pointer(target.into())
        } else if self.skip("Dv") {
            let width = self.number()?;
            self.skip("_");
            Parameter::Vector(width, self.parameter()?.into())
        } else if self.skip("S") {
            let digits = self.take(self.rest.find('_')?)?;
            self.skip("_");
            let index = usize::from_str_radix(digits, 36).map_or(Some(0), |n| n.checked_add(1))?;
            return self.seen.get(index).cloned();
        } else if self.skip("U7_Atomic") {
            self.parameter()?
        } else if self.rest.starts_with(|letter: char| letter.is_ascii_digit()) {
            let name = self.name()?;
            let is_image = name.starts_with("ocl_image");
            let without_access = name.rsplit_once('_').filter(|_| is_image);
            Parameter::Named(without_access.map_or(name, |(shape, _)| shape).into())
        } else {
            let length = if self.rest.starts_with('D') { 2 } else { 1 };
            return Some(Parameter::Named(self.take(length)?.into()));
        };
        self.seen.push(parameter.clone());
        Some(parameter)
    }

    /// An address space, `volatile` and `const`.
    fn skip_qualifiers(&mut self) {
        if self.skip("U3AS") {
            self.take(1);
        }
        self.skip("V");
        self.skip("K");
    }
}

#[cfg(test)]
mod tests {
    use super::{Signature, plain_name};

    fn parse(symbol: &str) -> Signature {
        Signature::parse(symbol).unwrap()
    }

    #[test]
    fn one_element_of_a_vector_overload_is_the_scalar_overload() {
        for (vector, scalar) in [
            ("_Z6remquoDv4_fS_PU3AS1Dv4_i", "_Z6remquoffPi"),
            ("_Z5fractDv2_dPU3AS3S_", "_Z5fractdPd"),
            ("_Z18convert_uchar8_satDv8_l", "_Z17convert_uchar_satl"),
            ("_Z5exp10Dv3_f", "_Z5exp10f"),
        ] {
            assert_eq!(parse(vector).for_one_element(), parse(scalar));
        }
    }

    #[test]
    fn access_qualifiers_make_no_difference() {
        let width = |image: &str| parse(&format!("_Z15get_image_width14ocl_{image}"));
        assert_eq!(width("image2d_ro"), width("image2d_rw"));
        assert_ne!(width("image2d_ro"), width("image3d_ro"));
    }

    #[test]
    fn other_symbols_are_not_signatures() {
        for symbol in ["helper", "_Z", "_Z9short", "_Z1fS5_", "_Z1fDv"] {
            assert_eq!(Signature::parse(symbol), None, "{symbol}");
        }
        assert_eq!(plain_name("helper"), "helper");
    }
}
