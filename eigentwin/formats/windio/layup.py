"""A windIO 2.x blade's materials, layers and webs, evaluated at chosen stations."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eigentwin.formats.windio.anchors import AnchorResolver
from eigentwin.formats.windio.loader import Array, Entry
from eigentwin.formats.windio.shape import OuterShape

MAX_LAYERS = 2000
MAX_WEBS = 12
MAX_LAYER_INTERVALS = 2_000_000
"""The limit on layers × distinct grid points, which bounds the memory of `Layup.quadrature`."""
ROUNDING_TOLERANCE = 1e-9
MIN_WRAP_GAP = 0.5
"""A layer wraps round the trailing edge if its end precedes its start by more than this arc."""
MAX_SAMPLING_ERROR = 0.005
"""Element midpoints represent a layer if they miss at most this fraction of its volume, in total and in any
one element. Smoothly tapered layers stay below it."""


@dataclass(frozen=True)
class LayupMaterial:
    """`constants` (5,) are the density, E11, E22, G12 and nu12."""

    name: str
    isotropic: bool
    constants: Array


@dataclass(frozen=True)
class Layer:
    """One layer at each station. The shell's layers are listed from the outside in.

    Attributes:
        entry: Its definition in the file.
        material: An index into `Layup.materials`.
        web: An index into `Layup.webs`, or None on the shell.
        stated_arcs: (stations, 2), start and end as the file resolves them.
        thickness: (stations,), zero where it is absent, and infinite for an adhesive that fills the section.
        angle: (stations,), of the fibres, in radians, towards the leading edge.
    """

    name: str
    entry: Entry
    material: int
    web: int | None
    stated_arcs: Array
    thickness: Array
    angle: Array

    @cached_property
    def arcs(self) -> Array:
        """(stations, 2), start and end. The end exceeds 1 where the layer wraps round the trailing edge."""
        start, end = self.stated_arcs.T
        width = np.where(start - end > MIN_WRAP_GAP, end - start + 1, np.clip(end - start, 0, 1))
        start = np.where(abs(start) < ROUNDING_TOLERANCE, 0, start) % 1
        return np.column_stack([start, start + width])

    @property
    def width(self) -> Array:
        """(stations,), as a fraction of the perimeter, or of the web's height."""
        return self.arcs[:, 1] - self.arcs[:, 0]

    @property
    def fills_section(self) -> bool:
        return bool(np.isinf(self.thickness).any())


@dataclass(frozen=True)
class Web:
    """`arcs` (stations, 2) are its two feet on the shell. `present` (stations,) is where it has a layer."""

    name: str
    arcs: Array
    present: np.ndarray


@dataclass(frozen=True)
class Quadrature:
    """The layers at the points `span` of a rule that resolves every grid of the layup.

    `weights` are span fractions that sum to 1. `perimeter` is in metres. All have shape (points,).
    """

    span: Array
    weights: Array
    perimeter: Array
    layers: list[Layer]


class Layup:
    """The blade's shape and structure at the increasing span fractions `span`.

    With `node_spans` (stations + 1,), each station stands for the element between two nodes. A layer that
    the stations misrepresent, such as a patch between two of them, then has its mean area in each element.
    """

    def __init__(self, turbine: Entry, span: Array, node_spans: Array | None = None) -> None:
        self.turbine = turbine
        self.span = span
        self.shape = OuterShape(turbine)
        self.outlines = self.shape.compute_outlines(span)
        self.perimeter = np.array([outline.perimeter for outline in self.outlines])
        self.leading_edge_arc = np.array([outline.leading_edge_arc for outline in self.outlines])
        self.structure = turbine["components"]["blade"]["structure"]
        self._node_spans = np.array([0.0, 1.0]) if node_spans is None else node_spans
        self._web_entries = self.structure.get_list("webs")
        layer_count = len(list(self.structure["layers"]))
        if not 0 < layer_count <= MAX_LAYERS or len(self._web_entries) > MAX_WEBS:
            raise self.structure.make_error(
                f"got {layer_count} layers and {len(self._web_entries)} webs. "
                f"Give 1 to {MAX_LAYERS} layers and at most {MAX_WEBS} webs."
            )
        self.materials: list[LayupMaterial] = []
        resolver = self.create_resolver(span)
        self.layers = self._read_layers(resolver)
        self.breakpoints = np.unique(np.concatenate(resolver.grids).clip(0, 1))
        """The span fractions at which a layer's thickness, arcs or angle may change slope or jump."""
        self.has_averaged_layers = False
        if node_spans is not None:
            self._average_layers()
        self.webs = [self._read_web(resolver, index) for index in range(len(self._web_entries))]

    def create_resolver(self, span: Array) -> AnchorResolver:
        return AnchorResolver(self.structure, self.shape, self.span, self.outlines, span)

    @cached_property
    def quadrature(self) -> Quadrature:
        """Two-point Gauss quadrature on each interval between `breakpoints` and element nodes."""
        bounds = np.union1d(self.breakpoints, self._node_spans)
        if len(bounds) * len(self.layers) > MAX_LAYER_INTERVALS:
            raise self.structure.make_error(
                f"{len(self.layers)} layers have {len(bounds)} distinct grid points, and the product is "
                f"limited to {MAX_LAYER_INTERVALS:,}. Let the layers share their grids."
            )
        lengths = np.diff(bounds)
        span = (bounds[:-1, None] + lengths[:, None] * (1 + np.array([-1, 1]) / np.sqrt(3)) / 2).ravel()
        resolver = self.create_resolver(span)
        return Quadrature(span, lengths.repeat(2) / 2, resolver.perimeter, self._read_layers(resolver))

    def read_joint(self) -> tuple[float, float]:
        """Return the span fraction and the mass, in kg, of the joint between a segmented blade's halves."""
        if "joint" not in self.structure or "mass" not in self.structure["joint"]:
            return 0.0, 0.0
        return self.structure["joint"]["position"].to_float(), self.structure["joint"]["mass"].to_float()

    def _register_material(self, name: Entry) -> int:
        """Return the index of the named material in `materials`, appending it on first use."""
        names = [material.name for material in self.materials]
        if str(name.value) in names:
            return names.index(str(name.value))
        self.materials.append(_read_material(self._find_material(name)))
        return len(names)

    def _find_material(self, name: Entry) -> Entry:
        return name.resolve_name(list(self.turbine["materials"]), "material")

    def _read_layers(self, resolver: AnchorResolver) -> list[Layer]:
        layers = [self._read_layer(resolver, entry) for entry in self.structure["layers"]]
        return layers + self._read_bonds(resolver)

    def _read_layer(self, resolver: AnchorResolver, entry: Entry) -> Layer:
        material = self._register_material(entry["material"])
        web = None
        if "web" in entry:
            web = self._web_entries.index(entry["web"].resolve_name(self._web_entries, "web"))
        if "n_plies" in entry and "thickness" not in entry:
            ply_thickness = self._find_material(entry["material"])["ply_t"].to_float()
            thickness = ply_thickness * _read_thickness(resolver, entry["n_plies"])
        else:
            thickness = _read_thickness(resolver, entry["thickness"])
        angle = np.zeros_like(thickness)
        if "fiber_orientation" in entry:
            angle = np.radians(resolver.interpolate(entry["fiber_orientation"]))
        return Layer(
            str(entry["name"].value), entry, material, web, resolver.resolve_ends(entry), thickness, angle
        )

    def _read_bonds(self, resolver: AnchorResolver) -> list[Layer]:
        """Return the bond lines of web flanges, and the trailing edge's adhesive, as innermost layers."""
        bonds = []
        angle = np.zeros(len(resolver.span))
        for web in self._web_entries:
            for index, flange in enumerate(web.get_list("flanges")):
                name = f"{web['name'].value}_bond{index}"
                material = self._register_material(flange["bondline"]["material"])
                thickness = _read_thickness(resolver, flange["bondline"]["thickness"])
                bonds.append(
                    Layer(name, flange, material, None, resolver.resolve_ends(flange), thickness, angle)
                )
        if "trailing_edge_adhesive" in self.structure:
            adhesive = self.structure["trailing_edge_adhesive"]
            material = self._register_material(adhesive["material"])
            thickness = np.full(len(resolver.span), np.inf)
            for side in ("ss", "ps"):
                arcs = np.sort(
                    resolver.resolve_ends(adhesive, (f"anchor_{side}_start", f"anchor_{side}_end"))
                )
                bonds.append(Layer(f"te_adhesive_{side}", adhesive, material, None, arcs, thickness, angle))
        return bonds

    def _read_web(self, resolver: AnchorResolver, index: int) -> Web:
        entry = self._web_entries[index]
        arcs = np.sort(resolver.resolve_ends(entry))
        present = np.zeros(len(self.span), dtype=bool)
        for layer in self.layers:
            if layer.web == index:
                present |= layer.thickness > 0
        if (arcs[present] < 0).any() or (arcs[present] > 1).any():
            raise entry.make_error(
                f"its feet range from arc {arcs[present].min():g} to {arcs[present].max():g}. "
                "Give fractions of the perimeter, from 0 to 1."
            )
        if present.any() and (np.ptp(arcs[present], axis=1) == 1).all():
            raise entry.make_error("its feet are the placeholders 0 and 1. Give its anchor real arcs.")
        return Web(str(entry["name"].value), arcs, present)

    def _average_layers(self) -> None:
        """Replace each layer whose volume the stations misrepresent by its mean over each element."""
        quadrature = self.quadrature
        lengths = np.diff(self._node_spans)
        elements = np.searchsorted(self._node_spans, quadrature.span).clip(1, len(lengths)) - 1
        for index, (layer, resolved_layer) in enumerate(zip(self.layers, quadrature.layers, strict=True)):
            if layer.fills_section:
                continue
            areas = resolved_layer.thickness * resolved_layer.width * quadrature.perimeter
            volumes = np.bincount(elements, quadrature.weights * areas, len(lengths))
            errors = layer.thickness * layer.width * self.perimeter * lengths - volumes
            if max(abs(errors.sum()), abs(errors).max()) <= MAX_SAMPLING_ERROR * volumes.sum():
                continue
            # Where the layer is absent or narrow at the station, use its arcs and angle at its largest area.
            largest = np.array([np.where(elements == k, areas, -1).argmax() for k in range(len(lengths))])
            use_station = (layer.thickness > 0) & (2 * layer.width > resolved_layer.width[largest])
            averaged = replace(
                layer,
                stated_arcs=np.where(
                    use_station[:, None], layer.stated_arcs, resolved_layer.stated_arcs[largest]
                ),
                angle=np.where(use_station, layer.angle, resolved_layer.angle[largest]),
            )
            surface = averaged.width * self.perimeter * lengths
            thickness = np.divide(volumes, surface, out=np.zeros(len(lengths)), where=surface > 0)
            self.layers[index] = replace(averaged, thickness=thickness)
            self.has_averaged_layers = True


def _read_thickness(resolver: AnchorResolver, entry: Entry) -> Array:
    grid = entry["grid"].value
    if isinstance(grid, list) and grid and isinstance(grid[0], list):
        entry = _average_along_arc(entry)
    minimum = entry.read_values().min()
    if minimum < -ROUNDING_TOLERANCE:
        raise entry.make_error(f"it is negative ({minimum:g}). Use 0 where the layer is absent.")
    return np.maximum(resolver.interpolate(entry, outside=0.0), 0.0)


def _average_along_arc(entry: Entry) -> Entry:
    """Return the spanwise curve of the mean thickness of a layer that is tapered along the arc."""
    span_grid, *arc_grids = entry["grid"]
    rows = list(entry["values"])
    if len(arc_grids) != len(rows):
        raise entry.make_error(
            f"the grid has {len(arc_grids) + 1} rows and the values have {len(rows)}. "
            "Give the span as the first row of the grid, then one row per row of values."
        )
    means = []
    for arc_grid, row in zip(arc_grids, rows, strict=True):
        arcs, values = Entry(
            {"grid": arc_grid.value, "values": row.value}, entry.file, row.location
        ).read_curve()
        means.append(np.trapezoid(values, arcs) / np.ptp(arcs))
    return Entry({"grid": span_grid.value, "values": means}, entry.file, entry.location)


def _read_material(entry: Entry) -> LayupMaterial:
    isotropic = entry["orth"].to_float() == 0
    density = entry["rho"].to_float()
    e11 = entry["E"].to_float()
    e22 = e11 if isotropic else entry["E"].to_float(1)
    nu12 = entry["nu"].to_float()
    if min(density, e11, e22) <= 0 or nu12**2 * e22 >= e11:
        raise entry.make_error(
            f"got rho {density:g}, E11 {e11:g}, E22 {e22:g} and nu12 {nu12:g}. "
            "rho and E must be positive, and nu12² < E11/E22."
        )
    g12 = e11 / (2 + 2 * nu12) if isotropic and "G" not in entry else entry["G"].to_float()
    if g12 <= 0:
        raise entry["G"].make_error(f"it must be positive; got {g12:g}. Correct it.")
    return LayupMaterial(str(entry["name"].value), isotropic, np.array([density, e11, e22, g12, nu12]))
