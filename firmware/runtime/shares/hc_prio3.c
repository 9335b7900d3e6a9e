/* SPDX-License-Identifier: Apache-2.0 */
#include "hc_prio3.h"

#include "hc_field128.h"
#include "hc_turboshake.h"

enum { VERSION = 18, SUM_VEC = 3, HISTOGRAM = 4, PROOFS = 1, SEED = HC_PRIO3_SEED, ELEMENT = HC_PRIO3_ELEMENT };
enum { MEASUREMENT = 1, PROOF, JOINT_RANDOM, PROVE_RANDOM, QUERY_RANDOM, JOINT_SEED, JOINT_PART }; /* XOF usages */
enum { MOST_NODES = 2 * (HC_PRIO3_MOST_CHUNKS + 1) };

/* A wire's polynomial is given by its values at the even nodes: its seed, and then its input for each chunk.
 * The gadget's polynomial is given at all nodes but the last. All here are scaled. */
typedef struct {
    const hc_prio3 *vdaf;
    uint32_t chunks, order;
    hc_field nodes[MOST_NODES]; /* the roots of unity of that order */
    hc_field joint[HC_PRIO3_MOST_CHUNKS];
} circuit;

static const hc_field ZERO = {{0}}, ONE = {{1}};
static const uint8_t NO_SEED[SEED] = {0};

/* Elements for each bucket or number. */
static uint32_t bits_of(const hc_prio3 *vdaf)
{
    uint32_t bits = 1;
    while (vdaf->max_measurement >> bits) bits++;
    return bits;
}

/* A number's last bit weighs what the others lack of the maximum, so no bits add up to more. */
static uint32_t last_weight(const hc_prio3 *vdaf)
{
    return vdaf->max_measurement ? vdaf->max_measurement + 1u - (1u << (bits_of(vdaf) - 1)) : 1;
}

static uint32_t encoded_length(const hc_prio3 *vdaf)
{
    return vdaf->length * bits_of(vdaf);
}

static uint32_t chunks_of(const hc_prio3 *vdaf)
{
    return (encoded_length(vdaf) + vdaf->chunk_length - 1u) / vdaf->chunk_length;
}

static uint32_t order_of(const hc_prio3 *vdaf)
{
    uint32_t order = 4;
    while (order < 2 * (chunks_of(vdaf) + 1)) order *= 2;
    return order;
}

static uint32_t proof_length(const hc_prio3 *vdaf)
{
    return 2u * vdaf->chunk_length + order_of(vdaf) - 1;
}

uint32_t hc_prio3_leader_size(const hc_prio3 *vdaf)
{
    if (vdaf->servers < 2 || !vdaf->length || !vdaf->chunk_length || chunks_of(vdaf) > HC_PRIO3_MOST_CHUNKS) return 0;
    return vdaf->context_size > UINT16_MAX - 8 ? 0 : ELEMENT * (encoded_length(vdaf) + proof_length(vdaf)) + SEED;
}

uint32_t hc_prio3_verifier_size(const hc_prio3 *vdaf)
{
    return ELEMENT * (2u * vdaf->chunk_length + 2) + SEED;
}

/* XofTurboShake128, with as much of the binder as is given here. */
static void start_xof(hc_turboshake *xof, const hc_prio3 *vdaf, uint8_t usage, const uint8_t *seed,
                      const uint8_t *binder, uint32_t binder_size)
{
    const uint32_t size = 8u + vdaf->context_size;
    const uint8_t algorithm = vdaf->max_measurement ? SUM_VEC : HISTOGRAM;
    const uint8_t tag[] = {(uint8_t)size, (uint8_t)(size >> 8), VERSION, 0, 0, 0, 0, algorithm, 0, usage};
    memset(xof, 0, sizeof *xof);
    hc_turboshake_absorb(xof, tag, sizeof tag);
    hc_turboshake_absorb(xof, vdaf->context, vdaf->context_size);
    hc_turboshake_absorb(xof, (const uint8_t[]){SEED}, 1);
    hc_turboshake_absorb(xof, seed, SEED);
    hc_turboshake_absorb(xof, binder, binder_size);
}

static hc_field draw(hc_turboshake *xof)
{
    hc_field element;
    do hc_turboshake_squeeze(xof, (uint8_t *)&element, ELEMENT);
    while (!hc_field_is_reduced(element));
    return element;
}

/* Write a helper's share of the measurement or of the proof, or take it from what is there. */
static void helper_part(const hc_prio3 *vdaf, uint8_t server, uint8_t usage, const uint8_t *seed, uint8_t *vector,
                        bool subtract)
{
    const uint8_t binder[] = {PROOFS, server};
    const uint32_t of_proof = usage == PROOF, count = of_proof ? proof_length(vdaf) : encoded_length(vdaf);
    hc_turboshake xof;
    start_xof(&xof, vdaf, usage, seed, binder + 1 - of_proof, 1 + of_proof);
    for (uint32_t i = 0; i < count; i++)
        hc_field_store(vector, i, subtract ? hc_field_subtract(hc_field_load(vector, i), draw(&xof)) : draw(&xof));
}

static void joint_part(const hc_prio3 *vdaf, uint8_t server, const uint8_t *blind, const uint8_t *nonce,
                       const uint8_t *share, uint8_t *part)
{
    hc_turboshake xof;
    start_xof(&xof, vdaf, JOINT_PART, blind, &server, 1);
    hc_turboshake_absorb(&xof, nonce, HC_PRIO3_NONCE);
    hc_turboshake_absorb(&xof, share, ELEMENT * encoded_length(vdaf));
    hc_turboshake_squeeze(&xof, part, SEED);
}

/* From the public share's parts, with `own` in place of that server's. */
static void joint_seed(const hc_prio3 *vdaf, const uint8_t *parts, uint8_t server, const uint8_t *own, uint8_t *seed)
{
    hc_turboshake xof;
    start_xof(&xof, vdaf, JOINT_SEED, NO_SEED, NO_SEED, 0);
    for (uint8_t i = 0; i < vdaf->servers; i++) hc_turboshake_absorb(&xof, i == server ? own : parts + SEED * i, SEED);
    hc_turboshake_squeeze(&xof, seed, SEED);
}

/* Each server's share of the constant 1. For more than two it takes Fermat's little theorem. */
static hc_field share_of_one(const hc_prio3 *vdaf)
{
    if (vdaf->servers == 2) return HC_FIELD_HALF;
    const hc_field base = hc_field_scaled((hc_field){{vdaf->servers}}),
                   exponent = hc_field_subtract(ZERO, (hc_field){{2}});
    hc_field power = HC_FIELD_SCALED_ONE;
    for (uint32_t bit = 128; bit--;) {
        power = hc_field_multiply(power, power);
        if (exponent.words[bit / 32] >> bit % 32 & 1) power = hc_field_multiply(power, base);
    }
    return hc_field_multiply(power, ONE);
}

static void set_up(circuit *c, const hc_prio3 *vdaf, const uint8_t *seed)
{
    c->vdaf = vdaf;
    c->chunks = chunks_of(vdaf);
    c->order = order_of(vdaf);
    hc_field root = HC_FIELD_SCALED_ROOT_32;
    for (uint32_t order = MOST_NODES; order > c->order; order /= 2) root = hc_field_multiply(root, root);
    c->nodes[0] = HC_FIELD_SCALED_ONE;
    for (uint32_t i = 1; i < c->order; i++) c->nodes[i] = hc_field_multiply(c->nodes[i - 1], root);

    hc_turboshake xof;
    start_xof(&xof, vdaf, JOINT_RANDOM, seed, (const uint8_t[]){PROOFS}, 1);
    for (uint32_t i = 0; i < c->chunks; i++) c->joint[i] = hc_field_scaled(draw(&xof));
}

/* Lagrange's basis at `point`, for a wire (stride 2) or the gadget (stride 1). Roots of unity need no division. */
static void find_basis(const circuit *c, uint32_t stride, hc_field point, hc_field *basis)
{
    const uint32_t count = stride == 1 ? c->order - 1 : c->order / 2;
    const hc_field half = hc_field_scaled(HC_FIELD_HALF);
    hc_field product = half;
    for (uint32_t order = 2 * stride; order < c->order; order *= 2) product = hc_field_multiply(product, half);
    for (uint32_t i = 0; i < count; i++) {
        const hc_field node = c->nodes[i * stride];
        basis[i] = hc_field_multiply(product, node);
        if (stride == 1) basis[i] = hc_field_multiply(basis[i], hc_field_subtract(node, c->nodes[count]));
        product = hc_field_multiply(product, hc_field_subtract(point, node));
    }
    product = HC_FIELD_SCALED_ONE;
    for (uint32_t i = count; i--;) {
        basis[i] = hc_field_multiply(basis[i], product);
        product = hc_field_multiply(product, hc_field_subtract(point, c->nodes[i * stride]));
    }
}

/* Evaluate the wires of a share at `point`, where its share of the constant 1 is `one`. A verifier gets their values
 * in `wires`. The prover gives NULL, and gets the gadget's value. `basis` is room to work in. */
static hc_field evaluate(const circuit *c, const uint8_t *share, hc_field one, hc_field point, hc_field *basis,
                         uint8_t *wires)
{
    const uint32_t length = encoded_length(c->vdaf), width = c->vdaf->chunk_length;
    hc_field *powers = basis + MOST_NODES / 2, offset = ZERO, gadget = ZERO;
    find_basis(c, 2, point, basis);
    for (uint32_t i = 0; i < c->chunks; i++) offset = hc_field_add(offset, powers[i] = basis[i + 1]);
    offset = hc_field_multiply(offset, one);

    for (uint32_t j = 0; j < width; j++) {
        hc_field left = hc_field_multiply(basis[0], hc_field_load(share, length + 2 * j));
        hc_field right = hc_field_multiply(basis[0], hc_field_load(share, length + 2 * j + 1));
        for (uint32_t i = 0; i * width + j < length; i++) {
            const hc_field element = hc_field_load(share, i * width + j);
            powers[i] = hc_field_multiply(powers[i], c->joint[i]);
            left = hc_field_add(left, hc_field_multiply(powers[i], element));
            right = hc_field_add(right, hc_field_multiply(basis[i + 1], element));
        }
        right = hc_field_subtract(right, offset);
        if (wires) {
            hc_field_store(wires, 2 * j, left);
            hc_field_store(wires, 2 * j + 1, right);
        } else {
            gadget = hc_field_add(gadget, hc_field_multiply(left, right));
        }
    }
    return hc_field_scaled(gadget);
}

/* The measurement is a bucket or an array of numbers. */
static void encode(const hc_prio3 *vdaf, const void *measurement, uint8_t *vector)
{
    const uint32_t last = bits_of(vdaf) - 1, weight = last_weight(vdaf);
    for (uint32_t i = 0; i < vdaf->length; i++, vector += ELEMENT * (last + 1)) {
        const uint32_t number = vdaf->max_measurement ? ((const uint16_t *)measurement)[i]
                                                      : ((i ^ *(const uint32_t *)measurement) - 1) >> 31;
        const uint32_t top = number >> last, rest = number - top * weight;
        for (uint32_t bit = 0; bit < last; bit++) hc_field_store(vector, bit, (hc_field){{rest >> bit & 1}});
        hc_field_store(vector, last, (hc_field){{top}});
    }
}

static void prove(const hc_prio3 *vdaf, const uint8_t *public_share, const uint8_t *prove_seed, uint8_t *share)
{
    const uint32_t wires = 2u * vdaf->chunk_length, length = encoded_length(vdaf);
    union { /* They take turns, to save stack. */
        hc_turboshake xof;
        uint8_t seed[SEED];
        hc_field basis[MOST_NODES];
    } room;
    start_xof(&room.xof, vdaf, PROVE_RANDOM, prove_seed, (const uint8_t[]){PROOFS}, 1);
    for (uint32_t i = 0; i < wires; i++) hc_field_store(share, length + i, draw(&room.xof));

    circuit c;
    joint_seed(vdaf, public_share, HC_PRIO3_LEADER, public_share, room.seed);
    set_up(&c, vdaf, room.seed);
    for (uint32_t i = 0; i + 1 < c.order; i++)
        hc_field_store(share, length + wires + i, evaluate(&c, share, ONE, c.nodes[i], room.basis, NULL));
}

static void take_helpers_parts(const hc_prio3 *vdaf, uint8_t usage, const uint8_t *helper_shares, uint8_t *vector)
{
    for (uint8_t server = 1; server < vdaf->servers; server++, helper_shares += HC_PRIO3_HELPER_SHARE)
        helper_part(vdaf, server, usage, helper_shares, vector, true);
}

static void shard(const hc_prio3 *vdaf, const void *measurement, const uint8_t *nonce, const uint8_t *random,
                  uint8_t *public_share, uint8_t *leader_share, uint8_t *helper_shares)
{
    const uint8_t *seeds = random; /* each helper's seed and blind, and then the leader's blind and the prover's seed */
    uint8_t *proof = leader_share + ELEMENT * encoded_length(vdaf);
    for (uint8_t server = 1; server < vdaf->servers; server++, seeds += HC_PRIO3_HELPER_SHARE) {
        helper_part(vdaf, server, MEASUREMENT, seeds, leader_share, false);
        joint_part(vdaf, server, seeds + SEED, nonce, leader_share, public_share + SEED * server);
    }
    encode(vdaf, measurement, leader_share);
    take_helpers_parts(vdaf, MEASUREMENT, random, leader_share);
    joint_part(vdaf, HC_PRIO3_LEADER, seeds, nonce, leader_share, public_share);

    encode(vdaf, measurement, leader_share);
    prove(vdaf, public_share, seeds + SEED, leader_share);
    take_helpers_parts(vdaf, MEASUREMENT, random, leader_share);
    take_helpers_parts(vdaf, PROOF, random, proof);
    memcpy(proof + ELEMENT * proof_length(vdaf), seeds, SEED);
    memcpy(helper_shares, random, (size_t)(seeds - random));
}

void hc_prio3_shard(const hc_prio3 *vdaf, uint32_t bucket, const uint8_t *nonce, const uint8_t *random,
                    uint8_t *public_share, uint8_t *leader_share, uint8_t *helper_shares)
{
    shard(vdaf, &bucket, nonce, random, public_share, leader_share, helper_shares);
}

void hc_prio3_shard_vector(const hc_prio3 *vdaf, const uint16_t *numbers, const uint8_t *nonce, const uint8_t *random,
                           uint8_t *public_share, uint8_t *leader_share, uint8_t *helper_shares)
{
    shard(vdaf, numbers, nonce, random, public_share, leader_share, helper_shares);
}

void hc_prio3_expand(const hc_prio3 *vdaf, uint8_t server, const uint8_t *helper_share, uint8_t *share)
{
    helper_part(vdaf, server, MEASUREMENT, helper_share, share, false);
    helper_part(vdaf, server, PROOF, helper_share, share + ELEMENT * encoded_length(vdaf), false);
    memcpy(share + hc_prio3_leader_size(vdaf) - SEED, helper_share + SEED, SEED);
}

static bool all_reduced(const uint8_t *vector, uint32_t count)
{
    bool reduced = true;
    for (uint32_t i = 0; i < count; i++) reduced &= hc_field_is_reduced(hc_field_load(vector, i));
    return reduced;
}

bool hc_prio3_verify_init(const hc_prio3 *vdaf, const uint8_t *key, uint8_t server, const uint8_t *nonce,
                          const uint8_t *public_share, const uint8_t *share, uint8_t *verifier_share, uint8_t *seed)
{
    const uint32_t wires = 2u * vdaf->chunk_length, elements = encoded_length(vdaf) + proof_length(vdaf);
    const uint8_t *polynomial = share + ELEMENT * (encoded_length(vdaf) + wires);
    if (!all_reduced(share, elements)) return false;
    uint8_t *part = verifier_share + ELEMENT * (wires + 2);
    joint_part(vdaf, server, share + ELEMENT * elements, nonce, share, part);
    joint_seed(vdaf, public_share, server, part, seed);
    circuit c;
    set_up(&c, vdaf, seed);

    const hc_field one = share_of_one(vdaf);
    hc_field output = ZERO; /* of the circuit; it is 0 if every element is 0 or 1 */
    for (uint32_t i = 1; i <= c.chunks; i++) output = hc_field_add(output, hc_field_load(polynomial, 2 * i));
    hc_turboshake xof;
    start_xof(&xof, vdaf, QUERY_RANDOM, key, (const uint8_t[]){PROOFS}, 1);
    hc_turboshake_absorb(&xof, nonce, HC_PRIO3_NONCE);
    if (!vdaf->max_measurement) { /* A histogram must also have exactly one 1. */
        hc_field total = hc_field_subtract(ZERO, one);
        for (uint32_t i = 0; i < vdaf->length; i++) total = hc_field_add(total, hc_field_load(share, i));
        output = hc_field_multiply(draw(&xof), output);
        output = hc_field_scaled(hc_field_add(output, hc_field_multiply(draw(&xof), total)));
    }
    const hc_field point = hc_field_scaled(draw(&xof));
    for (uint32_t i = 0; i < c.order; i += 2)
        if (hc_field_equal(point, c.nodes[i])) return false; /* The wires would show their inputs. */

    hc_field basis[MOST_NODES], gadget = ZERO;
    hc_field_store(verifier_share, 0, output);
    (void)evaluate(&c, share, one, point, basis, verifier_share + ELEMENT);
    find_basis(&c, 1, point, basis);
    for (uint32_t i = 0; i + 1 < c.order; i++)
        gadget = hc_field_add(gadget, hc_field_multiply(basis[i], hc_field_load(polynomial, i)));
    hc_field_store(verifier_share, 1 + wires, gadget);
    return true;
}

static hc_field joined(const hc_prio3 *vdaf, const uint8_t *const *shares, uint32_t index)
{
    hc_field sum = hc_field_load(shares[0], index);
    for (uint8_t i = 1; i < vdaf->servers; i++) sum = hc_field_add(sum, hc_field_load(shares[i], index));
    return sum;
}

bool hc_prio3_decide(const hc_prio3 *vdaf, const uint8_t *const *shares, uint8_t *message)
{
    const uint32_t count = 2u * vdaf->chunk_length + 2;
    hc_turboshake xof;
    start_xof(&xof, vdaf, JOINT_SEED, NO_SEED, NO_SEED, 0);
    for (uint8_t i = 0; i < vdaf->servers; i++) {
        if (!all_reduced(shares[i], count)) return false;
        hc_turboshake_absorb(&xof, shares[i] + ELEMENT * count, SEED);
    }
    hc_turboshake_squeeze(&xof, message, SEED);
    hc_field gadget = ZERO;
    for (uint32_t i = 1; i + 1 < count; i += 2)
        gadget = hc_field_add(gadget, hc_field_multiply(joined(vdaf, shares, i), joined(vdaf, shares, i + 1)));
    bool valid = hc_field_equal(joined(vdaf, shares, 0), ZERO);
    return valid & hc_field_equal(hc_field_scaled(gadget), joined(vdaf, shares, count - 1));
}

bool hc_prio3_verify_next(const uint8_t *seed, const uint8_t *message)
{
    return !memcmp(seed, message, SEED); /* Both follow from public parts. */
}

void hc_prio3_aggregate(const hc_prio3 *vdaf, const uint8_t *share, uint8_t *sums)
{
    const uint32_t last = bits_of(vdaf) - 1;
    const hc_field weight = hc_field_scaled((hc_field){{last_weight(vdaf)}});
    for (uint32_t i = 0; i < vdaf->length; i++, share += ELEMENT * (last + 1)) {
        hc_field number = ZERO, top = hc_field_load(share, last);
        for (uint32_t bit = last; bit--;)
            number = hc_field_add(hc_field_add(number, number), hc_field_load(share, bit));
        if (last) top = hc_field_add(number, hc_field_multiply(weight, top));
        hc_field_store(sums, i, hc_field_add(hc_field_load(sums, i), top));
    }
}
