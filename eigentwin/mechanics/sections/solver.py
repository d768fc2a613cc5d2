"""Compliance and inertia of thin-walled, multi-cell, anisotropic beam sections.

Each wall is a laminate free of hoop stress. Its axial strain follows the plane section, and its shear flow is
the open flow that balances a shear force plus a constant flow around each loop. The compliance is the
stationary value of the mixed energy

    g·(f − E a) − ½ gᵀD g + ½ aᵀF a + θ′(T − b·a) − ½ J θ′²

over the axial strain and curvatures g, the loop flows in a, and the rate of twist θ′. Here f is the axial
force and the moments, T the torque, D the axial and bending stiffness, E the coupling by off-axis fibres, F
the walls' shear compliance, b the torque of each flow, and J the walls' torsional stiffness as plates.

Loads are ordered (Vx, Vy, N, Mx, My, T), about the origin. The inertia terms are the integrals of density
times (1, x, y, x², y², xy). The kernels solve 16 rows of parameters at once, one per SIMD lane.
"""

import numpy as np

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.kernels import kernel
from eigentwin.mechanics.laminates import rotate_stiffness
from eigentwin.mechanics.linalg.lanes import WIDTH, as_lanes, gather_rows
from eigentwin.mechanics.sections.mesh import SectionMesh

# Columns of the table of laminate properties.
_DENSITY = 0  # integrated through the thickness, and followed by its first and second moment
_AXIAL_MODULUS = 3  # likewise
_SHEAR_COMPLIANCE = 6
_COUPLING = 7  # shear flow per unit of axial strain, times the shear compliance
_FLOW_DEPTH = 8  # of the shear flow's line of action
_PLATE_TORSION = 9
_PROPERTY_COUNT = 10

# Rows of the mixed energy's Hessian: six loads, three strains, the loop flows, and last the rate of twist.
_TORQUE = 5
_STRAIN = 6
_LOOP = 9

_inline_kernel = kernel(inline="always", error_model="numpy")


@kernel(error_model="numpy", fastmath={"contract", "arcp"})
def solve_sections(mesh: SectionMesh, materials: Array, shifts: Array) -> tuple[Array, Array]:
    """Return the compliance (rows, sections, 6, 6) and the inertia terms (rows, sections, 6).

    Args:
        materials: (rows, materials, 5, sections): density, E11, E22, G12 and nu12.
        shifts: (rows, shift count + 1, sections), in metres. Fixed points index the last, and ignore it.
    """
    row_count = len(materials)
    section_count = len(mesh.loop_count)
    compliance = np.empty((row_count, section_count, 6, 6))
    inertia = np.empty((row_count, section_count, 6))
    laminates = as_lanes(np.empty((np.diff(mesh.laminate_start).max(), _PROPERTY_COUNT, WIDTH)))
    ply_stiffness = as_lanes(np.empty((np.diff(mesh.ply_start).max(), 6, WIDTH)))
    open_flows = as_lanes(np.empty((np.diff(mesh.branch_start).max() + 1, 2, WIDTH)))
    hessian_size = _LOOP + mesh.incidence.shape[1] + 1
    material_block = np.empty((*materials.shape[1:3], WIDTH))
    shift_block = np.empty((shifts.shape[1], WIDTH))
    hessian_block = np.empty((hessian_size, hessian_size, WIDTH))
    inertia_block = np.empty((6, WIDTH))
    shift_lanes = as_lanes(shift_block)
    hessian = as_lanes(hessian_block)
    inertia_lanes = as_lanes(inertia_block)
    for start in range(0, row_count, WIDTH):
        for section in range(section_count):
            section_materials = materials.reshape(row_count, -1)[:, section::section_count]
            gather_rows(section_materials, start, material_block.reshape(-1, WIDTH))
            gather_rows(shifts[:, :, section], start, shift_block)
            _compute_laminate_properties(mesh, section, as_lanes(material_block), ply_stiffness, laminates)
            mass_moments = _integrate_moments(mesh, section, shift_lanes, laminates, _DENSITY)
            for i in range(6):
                inertia_lanes[i] = mass_moments[i]
            axial_moments = _integrate_moments(mesh, section, shift_lanes, laminates, _AXIAL_MODULUS)
            _assemble_hessian(mesh, section, shift_lanes, laminates, axial_moments, open_flows, hessian)
            _condense_hessian(hessian, _LOOP + mesh.loop_count[section])
            for lane in range(min(WIDTH, row_count - start)):
                for i in range(6):
                    inertia[start + lane, section, i] = inertia_block[i, lane]
                    for j in range(6):
                        compliance[start + lane, section, i, j] = hessian_block[max(i, j), min(i, j), lane]
    return compliance, inertia


@_inline_kernel
def _compute_laminate_properties(
    mesh: SectionMesh, section: int, materials: Array, ply_stiffness: Array, laminates: Array
) -> None:
    """Fill `laminates` (laminates, 10) for one section, by condensing the hoop strain of each laminate."""
    laminates[:] = 0.0
    for laminate in range(mesh.laminate_start[section + 1] - mesh.laminate_start[section]):
        first_ply = mesh.ply_start[mesh.laminate_start[section] + laminate]
        ply_count = mesh.ply_start[mesh.laminate_start[section] + laminate + 1] - first_ply
        if ply_count == 0:
            continue
        a12 = a16 = a22 = a26 = a66 = 0.0
        for index in range(ply_count):
            ply = mesh.plies[first_ply + index]
            e1 = materials[ply.material, 1]
            e2 = materials[ply.material, 2]
            g12 = materials[ply.material, 3]
            nu12 = materials[ply.material, 4]
            stiffness = rotate_stiffness(e1, e2, g12, nu12, ply.cos, ply.sin)
            for i in range(6):
                ply_stiffness[index, i] = stiffness[i]
            a12 += ply.moment0 * stiffness[1]
            a16 += ply.moment0 * stiffness[2]
            a22 += ply.moment0 * stiffness[3]
            a26 += ply.moment0 * stiffness[4]
            a66 += ply.moment0 * stiffness[5]
        shear_compliance = 1 / (a66 - a26 * a26 / a22)
        coupling = (a16 - a12 * a26 / a22) * shear_compliance
        hoop_per_axial = (a26 * coupling - a12) / a22  # strain ratio at zero shear flow
        hoop_per_shear = -a26 / a22  # strain ratio at zero axial strain
        shear_moment1 = shear_moment2 = 0.0
        for index in range(ply_count):
            ply = mesh.plies[first_ply + index]
            q22 = ply_stiffness[index, 3]
            q26 = ply_stiffness[index, 4]
            q66 = ply_stiffness[index, 5]
            axial = ply_stiffness[index, 0] + hoop_per_axial * (
                2 * ply_stiffness[index, 1] + hoop_per_axial * q22
            )
            axial += coupling * (coupling * q66 - 2 * ply_stiffness[index, 2] - 2 * hoop_per_axial * q26)
            shear = q66 + hoop_per_shear * (2 * q26 + hoop_per_shear * q22)
            for column, value in ((_DENSITY, materials[ply.material, 0]), (_AXIAL_MODULUS, axial)):
                laminates[laminate, column] += value * ply.moment0
                laminates[laminate, column + 1] += value * ply.moment1
                laminates[laminate, column + 2] += value * ply.moment2
            shear_moment1 += shear * ply.moment1
            shear_moment2 += shear * ply.moment2
        laminates[laminate, _SHEAR_COMPLIANCE] = shear_compliance
        laminates[laminate, _COUPLING] = coupling
        laminates[laminate, _FLOW_DEPTH] = shear_moment1 * shear_compliance
        laminates[laminate, _PLATE_TORSION] = 4 * (
            shear_moment2 - shear_moment1 * shear_moment1 * shear_compliance
        )


@_inline_kernel
def _shift_segment(segment: np.recarray, shifts: Array) -> tuple[float, float, float, float, float]:
    """Return the shifted segment's midpoint (x, y), its vector (dx, dy) and its signed length."""
    start_shift = shifts[segment.shift_index0]
    end_shift = shifts[segment.shift_index1]
    x0 = segment.x0 + start_shift * segment.shift_x0
    y0 = segment.y0 + start_shift * segment.shift_y0
    dx = segment.x1 + end_shift * segment.shift_x1 - x0
    dy = segment.y1 + end_shift * segment.shift_y1 - y0
    return x0 + dx / 2, y0 + dy / 2, dx, dy, dx * segment.tangent_x + dy * segment.tangent_y


@_inline_kernel
def _integrate_moments(
    mesh: SectionMesh, section: int, shifts: Array, laminates: Array, column: int
) -> tuple:
    """Return the section's integrals of the property in `column` times (1, x, y, x², y², xy)."""
    total = sum_x = sum_y = sum_xx = sum_yy = sum_xy = 0.0
    first_segment = mesh.segment_start[mesh.branch_start[section]]
    for index in range(first_segment, mesh.segment_start[mesh.branch_start[section + 1]]):
        segment = mesh.segments[index]
        x, y, dx, dy, length = _shift_segment(segment, shifts)
        moment0 = laminates[segment.laminate, column]
        moment1 = laminates[segment.laminate, column + 1]
        moment2 = laminates[segment.laminate, column + 2]
        # The property times 1, depth and depth², integrated over the segment's trapezoid.
        integral0 = length * moment0 - segment.shortening * moment1
        integral1 = length * moment1 - segment.shortening * moment2
        integral2 = length * moment2
        lengthwise = (length * moment0 - 3 * segment.shortening * moment1) / 12
        integral_x = integral0 * x + integral1 * segment.inward_x
        integral_y = integral0 * y + integral1 * segment.inward_y
        integral_depth_x = integral1 * x + integral2 * segment.inward_x
        integral_depth_y = integral1 * y + integral2 * segment.inward_y
        total += integral0
        sum_x += integral_x
        sum_y += integral_y
        sum_xx += integral_x * x + integral_depth_x * segment.inward_x + lengthwise * dx * dx
        sum_yy += integral_y * y + integral_depth_y * segment.inward_y + lengthwise * dy * dy
        sum_xy += integral_x * y + integral_depth_x * segment.inward_y + lengthwise * dx * dy
    return total, sum_x, sum_y, sum_xx, sum_yy, sum_xy


@_inline_kernel
def _average_product(first: tuple, second: tuple) -> float:
    """Return the mean product of two quadratics that are given by their three Legendre coefficients."""
    return first[0] * second[0] + first[1] * second[1] / 3 + first[2] * second[2] / 5


@_inline_kernel
def _assemble_hessian(
    mesh: SectionMesh,
    section: int,
    shifts: Array,
    laminates: Array,
    axial_moments: tuple,
    open_flows: Array,
    hessian: Array,
) -> None:
    """Fill the lower triangle of the mixed energy's `hessian`. Strains refer to the tension centre."""
    ea = axial_moments[0]
    centre_x = axial_moments[1] / ea
    centre_y = axial_moments[2] / ea
    ei_xx = axial_moments[3] - ea * centre_x * centre_x
    ei_yy = axial_moments[4] - ea * centre_y * centre_y
    ei_xy = axial_moments[5] - ea * centre_x * centre_y
    inverse_determinant = 1 / (ei_xx * ei_yy - ei_xy * ei_xy)
    twist = _LOOP + mesh.loop_count[section]
    hessian[:] = 0.0
    open_flows[:] = 0.0
    # A suffix x or y denotes the open flow of a unit shear force along that axis.
    compliance_xx = compliance_xy = compliance_yy = plate_torsion = 0.0
    torque_x = -centre_y
    torque_y = centre_x
    first_ply = mesh.ply_start[mesh.laminate_start[section]]
    has_off_axis_plies = mesh.plies[first_ply : mesh.ply_start[mesh.laminate_start[section + 1]]]["sin"].any()
    for branch in range(mesh.branch_start[section], mesh.branch_start[section + 1]):
        flow_x = open_flows[branch - mesh.branch_start[section], 0]
        flow_y = open_flows[branch - mesh.branch_start[section], 1]
        # Integrals along the branch, for a unit constant flow in it.
        branch_compliance = slip_x = slip_y = branch_torque = 0.0
        axial_coupling = bending_coupling_x = bending_coupling_y = 0.0
        for index in range(mesh.segment_start[branch], mesh.segment_start[branch + 1]):
            segment = mesh.segments[index]
            laminate = segment.laminate
            x, y, dx, dy, length = _shift_segment(segment, shifts)
            x = x - centre_x
            y = y - centre_y
            moment1 = laminates[laminate, _AXIAL_MODULUS + 1]
            integral0 = length * laminates[laminate, _AXIAL_MODULUS] - segment.shortening * moment1
            integral1 = length * moment1 - segment.shortening * laminates[laminate, _AXIAL_MODULUS + 2]
            integral_x = integral0 * x + integral1 * segment.inward_x
            integral_y = integral0 * y + integral1 * segment.inward_y

            # The open flows are quadratic along a segment. These are their Legendre coefficients.
            linear_x = (ei_xy * integral_y - ei_yy * integral_x) * inverse_determinant / 2
            linear_y = (ei_xy * integral_x - ei_xx * integral_y) * inverse_determinant / 2
            quadratic_x = (ei_xy * dy - ei_yy * dx) * integral0 * inverse_determinant / 12
            quadratic_y = (ei_xy * dx - ei_xx * dy) * integral0 * inverse_determinant / 12
            mean_x = flow_x + linear_x - quadratic_x
            mean_y = flow_y + linear_y - quadratic_y
            legendre_x = (mean_x, linear_x, quadratic_x)
            legendre_y = (mean_y, linear_y, quadratic_y)
            flow_x += 2 * linear_x
            flow_y += 2 * linear_y

            depth = laminates[laminate, _FLOW_DEPTH]
            flow_length = length - segment.shortening * depth
            compliance = flow_length * laminates[laminate, _SHEAR_COMPLIANCE]
            unit_torque = x * dy - y * dx + depth * (length + flow_length)  # twice the sectorial area
            compliance_xx += compliance * _average_product(legendre_x, legendre_x)
            compliance_xy += compliance * _average_product(legendre_x, legendre_y)
            compliance_yy += compliance * _average_product(legendre_y, legendre_y)
            branch_compliance += compliance
            slip_x += compliance * mean_x
            slip_y += compliance * mean_y
            branch_torque += unit_torque
            torque_x += unit_torque * mean_x
            torque_y += unit_torque * mean_y
            plate_torsion += flow_length * laminates[laminate, _PLATE_TORSION]
            if has_off_axis_plies:
                coupling = flow_length * laminates[laminate, _COUPLING]
                x = x + depth * segment.inward_x
                y = y + depth * segment.inward_y
                axial_coupling += coupling
                bending_coupling_x += coupling * y
                bending_coupling_y -= coupling * x
                for force, mean, linear in ((0, mean_x, linear_x), (1, mean_y, linear_y)):
                    hessian[_STRAIN, force] -= coupling * mean
                    hessian[_STRAIN + 1, force] -= coupling * (mean * y + linear * dy / 6)
                    hessian[_STRAIN + 2, force] += coupling * (mean * x + linear * dx / 6)
        open_flows[mesh.successor[branch], 0] += flow_x
        open_flows[mesh.successor[branch], 1] += flow_y
        for loop in range(mesh.loop_count[section]):
            direction = mesh.incidence[branch, loop]
            hessian[_LOOP + loop, 0] += direction * slip_x
            hessian[_LOOP + loop, 1] += direction * slip_y
            hessian[_LOOP + loop, _STRAIN] -= direction * axial_coupling
            hessian[_LOOP + loop, _STRAIN + 1] -= direction * bending_coupling_x
            hessian[_LOOP + loop, _STRAIN + 2] -= direction * bending_coupling_y
            hessian[twist, _LOOP + loop] -= direction * branch_torque
            for other_loop in range(loop + 1):
                orientation = direction * mesh.incidence[branch, other_loop]
                hessian[_LOOP + loop, _LOOP + other_loop] += orientation * branch_compliance
    hessian[0, 0] = compliance_xx
    hessian[1, 0] = compliance_xy
    hessian[1, 1] = compliance_yy
    hessian[twist, 0] = -torque_x
    hessian[twist, 1] = -torque_y
    hessian[twist, _TORQUE] = 1.0
    hessian[twist, twist] = -plate_torsion
    for i in range(3):
        hessian[_STRAIN + i, 2 + i] = 1.0
    hessian[_STRAIN + 1, 2] = -centre_y
    hessian[_STRAIN + 2, 2] = centre_x
    hessian[_STRAIN, _STRAIN] = -ea
    hessian[_STRAIN + 1, _STRAIN + 1] = -ei_yy
    hessian[_STRAIN + 2, _STRAIN + 1] = ei_xy
    hessian[_STRAIN + 2, _STRAIN + 2] = -ei_xx


@_inline_kernel
def _condense_hessian(hessian: Array, last: int) -> None:
    """Statically condense rows 6 to `last`, which leaves the compliance in the leading lower triangle.

    The strains and the twist have negative pivots, and the loop flows positive ones.
    """
    for pivot in range(_STRAIN, last + 1):
        reciprocal = 1 / hessian[pivot, pivot]
        for i in range(_STRAIN):
            multiplier = hessian[pivot, i] * reciprocal
            for j in range(i + 1):
                hessian[i, j] -= multiplier * hessian[pivot, j]
        for i in range(pivot + 1, last + 1):
            multiplier = hessian[i, pivot] * reciprocal
            for j in range(_STRAIN):
                hessian[i, j] -= multiplier * hessian[pivot, j]
            for j in range(pivot + 1, i + 1):
                hessian[i, j] -= multiplier * hessian[j, pivot]
