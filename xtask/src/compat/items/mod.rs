//! Lists a library's public items from rustdoc's JSON, so that a change which breaks a user loses a fact.

use rustdoc_types::{
    Attribute, Crate, Enum, Id, Impl, Item, ItemEnum, ItemKind, StructKind, Trait, VariantKind,
};

use super::listing::Listing;
use super::names::{Names, PRIVATE};
use super::private::follow_renamings;
use super::signatures::{Writer, list, wrapped};

/// The compiler implements these, and stable Rust cannot name them.
const UNSTABLE_TRAITS: [&str; 4] = ["Freeze", "UnsafeUnpin", "StructuralPartialEq", "TrivialClone"];

pub fn listing(library: &Crate) -> Listing {
    let names = Names::of(library);
    let writer = Writer { names: &names, own_type: None };
    let mut lister = Lister { library, writer, listing: Listing::default() };
    for path in names.paths.keys() {
        lister.listing.add(path, None::<String>);
    }
    for (&id, defined) in &library.paths {
        // A type without a public path is in the index if a public signature leads to it.
        if let (0, Some(item)) = (defined.crate_id, library.index.get(&id))
            && ![ItemKind::Module, ItemKind::Variant].contains(&defined.kind)
            && !names.is_alias(id)
        {
            lister.item(&names.of_item(id), item, writer);
        }
    }
    lister.listing
}

/// What `library` lacks of a released listing.
pub fn lost(released: &str, library: &Crate) -> Vec<String> {
    let current = listing(library);
    let released = follow_renamings(Names::of(library).update(released), &current.to_string());
    Listing::parse(&released).lost_in(&current)
}

struct Lister<'a> {
    library: &'a Crate,
    writer: Writer<'a>,
    listing: Listing,
}

fn is_exhaustive(item: &Item) -> bool {
    !item.attrs.contains(&Attribute::NonExhaustive)
}

fn name_of(item: &Item) -> String {
    item.name.clone().unwrap_or_default()
}

impl<'a> Lister<'a> {
    fn items<'i>(&self, ids: impl IntoIterator<Item = &'i Id>) -> Vec<&'a Item> {
        ids.into_iter().filter_map(|id| self.library.index.get(id)).collect()
    }

    fn members(&mut self, owner: &str, members: &[&'a Item], writer: Writer<'a>) {
        for member in members {
            self.item(&format!("{owner}::{}", name_of(member)), member, writer);
        }
    }

    fn item(&mut self, name: &str, item: &'a Item, writer: Writer<'a>) {
        let mut facts = match &item.inner {
            ItemEnum::Struct(definition) => {
                let mut facts = self.fields(name, item, &definition.kind);
                facts.push(format!("struct{}", writer.generics(&definition.generics)));
                [facts, self.impls(name, &definition.impls)].concat()
            }
            ItemEnum::Enum(definition) => self.enumeration(name, item, definition),
            ItemEnum::Variant(variant) => {
                let kind = match variant.kind.clone() {
                    VariantKind::Plain => StructKind::Unit,
                    VariantKind::Tuple(fields) => StructKind::Tuple(fields),
                    VariantKind::Struct { fields, has_stripped_fields } => {
                        StructKind::Plain { fields, has_stripped_fields }
                    }
                };
                let number = variant.discriminant.iter().map(|it| format!("= {}", it.value));
                self.fields(name, item, &kind).into_iter().chain(number).collect()
            }
            ItemEnum::Trait(definition) => self.interface(name, definition),
            ItemEnum::Function(function) => {
                let constant = function.header.is_const.then(|| "const".into());
                let takes_self = function.sig.inputs.first().is_some_and(|input| input.0 == "self");
                let method = takes_self.then(|| "method".into());
                [writer.function(function)].into_iter().chain(constant).chain(method).collect()
            }
            ItemEnum::StructField(ty) => vec![format!("field {}", writer.ty(ty))],
            ItemEnum::Constant { type_, .. } | ItemEnum::AssocConst { type_, .. } => {
                vec![format!("const {}", writer.ty(type_))]
            }
            ItemEnum::Static(definition) => {
                vec![format!("static {}", writer.ty(&definition.type_))]
            }
            ItemEnum::TypeAlias(alias) => {
                vec![format!(
                    "type{} = {}",
                    writer.generics(&alias.generics),
                    writer.ty(&alias.type_)
                )]
            }
            ItemEnum::AssocType { bounds, .. } => {
                vec![format!("type{}", wrapped(": ", &writer.bounds(bounds), ""))]
            }
            other => vec![format!("{:?}", other.item_kind())],
        };
        facts.extend(item.attrs.iter().filter_map(|attribute| match attribute {
            Attribute::Repr(repr) => Some(format!(
                "repr({:?}{})",
                repr.kind,
                wrapped(", ", repr.int.as_deref().unwrap_or(""), "")
            )),
            _ => None,
        }));
        self.listing.add(name, facts);
    }

    /// Lists the fields. If users can write a literal, which a new field would break, it returns that too.
    fn fields(&mut self, owner: &str, item: &Item, kind: &StructKind) -> Vec<String> {
        let (fields, are_all, [open, close]) = match kind {
            StructKind::Unit => (Vec::new(), true, ["", ""]),
            StructKind::Tuple(ids) => {
                (self.items(ids.iter().flatten()), !ids.contains(&None), ["(", ")"])
            }
            StructKind::Plain { fields, has_stripped_fields } => {
                (self.items(fields), !has_stripped_fields, ["{", "}"])
            }
        };
        self.members(owner, &fields, self.writer);
        let mut names: Vec<_> = fields.into_iter().map(name_of).collect();
        names.sort();
        let literal = || format!("literal{open}{}{close}", list(names));
        (are_all && is_exhaustive(item) && !owner.starts_with(PRIVATE))
            .then(literal)
            .into_iter()
            .collect()
    }

    fn enumeration(&mut self, name: &str, item: &Item, definition: &Enum) -> Vec<String> {
        let mut facts = self.impls(name, &definition.impls);
        facts.push(format!("enum{}", self.writer.generics(&definition.generics)));
        if name.starts_with(PRIVATE) {
            // Without a path, users can name none of its variants.
            return facts;
        }
        let variants = self.items(&definition.variants);
        self.members(name, &variants, self.writer);
        if is_exhaustive(item) {
            // In their order, on which casts and derived comparisons depend.
            facts.push(format!("exhaustive {{{}}}", list(variants.into_iter().map(name_of))));
        }
        facts
    }

    fn interface(&mut self, name: &str, definition: &Trait) -> Vec<String> {
        let members = self.items(&definition.items);
        self.members(name, &members, self.writer);
        let is_required = |member: &&Item| match &member.inner {
            ItemEnum::Function(function) => !function.has_body,
            ItemEnum::AssocConst { value, .. } => value.is_none(),
            _ => true,
        };
        let mut required: Vec<_> = members.into_iter().filter(is_required).map(name_of).collect();
        required.sort();
        let mut facts = self.impls(name, &definition.implementations);
        facts.push(format!(
            "{}trait{}{}",
            if definition.is_unsafe { "unsafe " } else { "" },
            self.writer.generics(&definition.generics),
            wrapped(": ", &self.writer.bounds(&definition.bounds), "")
        ));
        facts.push(format!("requires {{{}}}", list(required)));
        facts.extend(definition.is_dyn_compatible.then(|| "dyn".into()));
        facts
    }

    /// Lists the members of inherent impls, and returns the impls of traits.
    fn impls(&mut self, owner: &str, ids: &[Id]) -> Vec<String> {
        let mut facts = Vec::new();
        for item in self.items(ids) {
            let ItemEnum::Impl(block) = &item.inner else { continue };
            let writer = Writer { own_type: Some(&block.for_), ..self.writer };
            match &block.trait_ {
                None => {
                    let members = self.items(&block.items);
                    self.members(owner, &members, writer);
                    for member in members.into_iter().filter(|_| writer.ty(&block.for_) != owner) {
                        let header = self.header(owner, block, String::new());
                        self.listing.add(&format!("{owner}::{}", name_of(member)), [header]);
                    }
                }
                Some(_) if block.is_negative || block.blanket_impl.is_some() => {}
                Some(path) if UNSTABLE_TRAITS.contains(&writer.path(path).as_str()) => {}
                Some(path) => facts.push(self.header(owner, block, writer.path(path))),
            }
        }
        facts
    }

    /// An impl's first line and its associated types. `for TYPE` is left out where that is just `owner`.
    fn header(&self, owner: &str, block: &Impl, implemented: String) -> String {
        let writer = Writer { own_type: Some(&block.for_), ..self.writer };
        let target = Some(writer.ty(&block.for_)).filter(|target| target != owner);
        let types = self.items(&block.items).into_iter().filter_map(|item| match &item.inner {
            ItemEnum::AssocType { type_: Some(ty), .. } => {
                Some(format!("{} = {}", name_of(item), writer.ty(ty)))
            }
            _ => None,
        });
        format!(
            "impl{}{}{}{}",
            writer.generics(&block.generics),
            wrapped(" ", &implemented, ""),
            wrapped(" for ", &target.unwrap_or_default(), ""),
            wrapped(" {", &list(types), "}")
        )
    }
}

#[cfg(test)]
mod tests;
