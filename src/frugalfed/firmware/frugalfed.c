/* The core. The manual's pages on directions and on frames define what it must agree on with a
 * server. It assumes IEEE 754 floats and a little-endian processor. */

#define FF_WITH_CONSTANTS
#include "frugalfed.h"

#include <math.h>
#include <string.h>

#ifdef __FAST_MATH__
#error "With -ffast-math, a device would not get the server's bits."
#endif

#if !FF_OWN_FORWARD && FF_SAMPLE_SIZE != FF_INPUTS
#error "Another FF_SAMPLE_SIZE needs FF_OWN_FORWARD."
#endif

#define STATE_FORMAT 1u
#define PROTOCOL 1u
/* The version of a model that is not one of the run's. */
#define NO_VERSION 0xFFFFFFFFu
#define MOST_DIRECTIONS 16u
/* Scores are told in whole blocks, so that two reports never differ by one row. */
#define SCORE_BLOCK 50u
/* The earlier rows that count when a run begins: as many as a Python device's warm-up. */
#define EARLIER_ROWS 100u
/* In standard deviations. One sensor's overflow would otherwise wreck the model. */
#define FARTHEST 1000.0f

/* ---- Random bits and checksums ---- */

typedef struct {
    uint32_t low;
    uint32_t high;
} words;

/* Threefry-2x32 with 20 rounds (Salmon et al. 2011). */
static words threefry(words key, uint32_t first, uint32_t second) {
    static const uint8_t rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
    const uint32_t keys[3] = {key.low, key.high, key.low ^ key.high ^ 0x1BD11BDAu};
    words out = {first + keys[0], second + keys[1]};
    for (uint32_t round = 1; round <= 20; round++) {
        const uint32_t rotation = rotations[(round - 1) % 8];
        out.low += out.high;
        out.high = (out.high << rotation | out.high >> (32 - rotation)) ^ out.low;
        if (round % 4 == 0) {
            out.low += keys[round / 4 % 3];
            out.high += keys[(round / 4 + 1) % 3] + round / 4;
        }
    }
    return out;
}

/* zlib's CRC-32, four bits at a time. */
static uint32_t crc32_of(const void *data, size_t size) {
    static const uint32_t table[16] = {0x00000000, 0x1DB71064, 0x3B6E20C8, 0x26D930AC,
                                       0x76DC4190, 0x6B6B51F4, 0x4DB26158, 0x5005713C,
                                       0xEDB88320, 0xF00F9344, 0xD6D6A3E8, 0xCB61B38C,
                                       0x9B64C2B0, 0x86D3D2D4, 0xA00AE278, 0xBDBDF21C};
    const uint8_t *bytes = data;
    uint32_t crc = 0xFFFFFFFFu;
    for (size_t i = 0; i < size; i++) {
        crc ^= bytes[i];
        crc = crc >> 4 ^ table[crc & 15];
        crc = crc >> 4 ^ table[crc & 15];
    }
    return ~crc;
}

static uint32_t word_at(const uint8_t *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

uint32_t ff_checksum(const ff_device *device) {
    return crc32_of(device->state.parameters, sizeof device->state.parameters);
}

/* ---- From a row to a sample ---- */

const ff_column *ff_column_at(size_t column) {
    static const ff_column columns[FF_COLUMNS] = FF_COLUMN_TABLE;
    return column < FF_COLUMNS ? &columns[column] : NULL;
}

static int lowered(char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

/* Case counts only in a single letter, which may be a grade or an allele. */
static int place_among(const char *const *names, size_t count, const char *name) {
    for (size_t place = 0; place < count; place++) {
        const char *known = names[place];
        size_t i = 0;
        while (known[i] && lowered(known[i]) == lowered(name[i])) {
            i++;
        }
        if (!known[i] && !name[i] && (i != 1 || known[0] == name[0])) {
            return (int)place;
        }
    }
    return -1;
}

double ff_category(size_t column, const char *name) {
    const ff_column *found = ff_column_at(column);
    const int place =
        found && found->categories ? place_among(found->categories, found->width, name) : -1;
    return place < 0 ? (double)NAN : (double)place;
}

const char *ff_class_name(size_t index) {
    return FF_HAS_CLASSES && index < FF_OUTPUTS ? ff_class_names[index] : NULL;
}

int ff_class(const char *label) {
    if (FF_POSITIVE_LABELS) {
        return place_among(ff_positive_labels, FF_POSITIVE_LABELS, label) >= 0;
    }
    return FF_HAS_CLASSES ? place_among(ff_class_names, FF_OUTPUTS, label) : -1;
}

static int is_blank(size_t column, double value) {
    for (const ff_missing_code *code = ff_missing_codes; code->column < FF_COLUMNS; code++) {
        if (code->column == column && code->value == value) {
            return 1;
        }
    }
    return isnan(value);
}

/* Scaled as a double, so that a column near 1.7e9 keeps its small changes. */
static ff_result encode(ff_device *device, const double *row) {
    float *inputs = device->sample;
    if (FF_SAMPLE_SIZE != FF_INPUTS) {
        return FF_BAD_ROW;
    }
    memset(inputs, 0, sizeof device->sample);
    for (size_t index = 0; index < FF_COLUMNS; index++) {
        const ff_column *column = ff_column_at(index);
        const double value = row[index];
        if (is_blank(index, value)) {
            if (!column->categories && column->width == 2) {
                inputs[1] = 1;
            }
        } else if (column->categories) {
            if (!(value >= 0 && value < column->width) || value != (int)value) {
                return FF_BAD_ROW;
            }
            inputs[(int)value] = 1;
        } else {
            const double scaled = (value - column->mean) / column->scale;
            if (!(fabs(scaled) < 1e30)) {
                return FF_BAD_ROW;
            }
            inputs[0] = (float)scaled;
        }
        inputs += column->width;
    }
    return FF_OK;
}

/* ---- The network ---- */

/* A layer's parameters are its weights, a row for each unit, and then its biases. */
static void apply_layer(size_t layer, const float *weights, const float *inputs, float *outputs) {
    const size_t width = ff_widths[layer];
    const size_t units = ff_widths[layer + 1];
    const float *biases = weights + units * width;
    for (size_t unit = 0; unit < units; unit++) {
        float sum = 0;
        for (size_t i = 0; i < width; i++) {
            sum += *weights++ * inputs[i];
        }
        outputs[unit] = sum + biases[unit];
    }
}

static size_t layer_size(size_t layer) {
    return ((size_t)ff_widths[layer] + 1) * ff_widths[layer + 1];
}

static float activated(float value) {
    const float positive = value > 0 ? value : 0;
#ifdef FF_SOFTPLUS
    return positive + log1pf(expf(-FF_SOFTPLUS * fabsf(value))) / FF_SOFTPLUS;
#else
    return positive;
#endif
}

/* From the first layer's outputs, which are in layer_outputs[0], to the network's. */
static float *apply_later_layers(ff_device *device, const float *parameters) {
    for (size_t layer = 1; layer < FF_LAYERS; layer++) {
        float *inputs = device->layer_outputs[(layer - 1) % 2];
        for (size_t i = 0; i < ff_widths[layer]; i++) {
            inputs[i] = activated(inputs[i]);
        }
        apply_layer(layer, parameters, inputs, device->layer_outputs[layer % 2]);
        parameters += layer_size(layer);
    }
    return device->layer_outputs[(FF_LAYERS - 1) % 2];
}

static float *outputs_of(ff_device *device, const float *parameters, const float *sample) {
    if (FF_OWN_FORWARD && device->forward) {
        device->forward(device->context, parameters, sample, device->layer_outputs[0]);
        return device->layer_outputs[0];
    }
    apply_layer(0, parameters, sample, device->layer_outputs[0]);
    return apply_later_layers(device, parameters + layer_size(0));
}

static size_t likeliest(const float *outputs) {
    size_t best = 0;
    for (size_t i = 1; i < FF_OUTPUTS; i++) {
        best = outputs[i] > outputs[best] ? i : best;
    }
    return best;
}

/* The softmax's divisor, where `largest` is taken off every output. */
static float exponential_sum(const float *outputs, float largest) {
    float sum = 0;
    for (size_t i = 0; i < FF_OUTPUTS; i++) {
        sum += expf(outputs[i] - largest);
    }
    return sum;
}

/* A number's samples all count as one class. */
static size_t class_of(float label) {
    return FF_HAS_CLASSES && label >= 0 && label < FF_OUTPUTS ? (size_t)label : 0;
}

static float loss_of(const float *outputs, float label) {
    if (!FF_HAS_CLASSES) {
        return (outputs[0] - label) * (outputs[0] - label) / 2;
    }
    const float largest = outputs[likeliest(outputs)];
    return logf(exponential_sum(outputs, largest)) + (largest - outputs[class_of(label)]);
}

ff_result ff_predict_sample(ff_device *device, const float *sample, double *answer) {
    if (device->filled) {
        return FF_BUSY;
    }
    const float *outputs = outputs_of(device, device->state.parameters, sample);
    if (!FF_HAS_CLASSES) {
        answer[0] = (double)outputs[0] * FF_LABEL_SCALE + FF_LABEL_MEAN;
        return FF_OK;
    }
    const float largest = outputs[likeliest(outputs)];
    const float sum = exponential_sum(outputs, largest);
    for (size_t i = 0; i < FF_OUTPUTS; i++) {
        answer[i] = (double)(expf(outputs[i] - largest) / sum);
    }
    return FF_OK;
}

ff_result ff_predict(ff_device *device, const double *row, double *answer) {
    const ff_result result = encode(device, row);
    return result == FF_OK ? ff_predict_sample(device, device->sample, answer) : result;
}

/* ---- The selector `fresh`: keep recent samples that the model is unsure of ---- */

static float rivals_of(const ff_state *state, float label) {
    float count = 0;
    for (size_t slot = 0; slot < state->stored; slot++) {
        count += class_of(state->labels[slot]) == class_of(label) ? 1.0f : 0.0f;
    }
    return count;
}

/* A priority, less what it loses for the samples of its class, an arrival among them. */
static float worth_of(const ff_state *state, float priority, float label, float arrival) {
    const float arriving = class_of(label) == class_of(arrival) ? 1.0f : 0.0f;
    return priority - state->settings.crowding * (rivals_of(state, label) + arriving);
}

static void keep_if_worthy(ff_state *state, const float *sample, float label, float priority) {
    size_t loser = state->stored;
    if (state->stored == FF_SLOTS) {
        float least = worth_of(state, priority, label, label);
        for (size_t slot = 0; slot < FF_SLOTS; slot++) {
            const float worth =
                worth_of(state, state->priorities[slot], state->labels[slot], label);
            if (worth < least) {
                least = worth;
                loser = slot;
            }
        }
    } else {
        state->stored++;
    }
    if (loser < FF_SLOTS) {
        state->labels[loser] = label;
        state->priorities[loser] = priority;
        memcpy(state->samples[loser], sample, sizeof state->samples[loser]);
    }
}

static float priority_of(const ff_state *state, float loss) {
    const words key = {state->seed, 0};
    const float uniform = ((float)(threefry(key, state->arrivals, 0).low >> 9) + 0.5f) / 8388608.0f;
    const float gumbel = -logf(-logf(uniform));
    const float chance = expf(-loss);
    const float doubt = FF_HAS_CLASSES ? logf((chance + 0.02f) * (1 - chance + 0.02f)) : 0;
    return state->settings.noise * gumbel + doubt;
}

/* A class's mark says whether it was right. A number's is its squared error in the user's units. */
static void score(ff_state *state, const float *outputs, float label) {
    const float error = (outputs[0] - label) * (float)FF_LABEL_SCALE;
    state->marks += FF_HAS_CLASSES ? (float)(likeliest(outputs) == class_of(label)) : error * error;
    if (++state->scored % SCORE_BLOCK == 0) {
        state->told_marks = state->marks;
        state->marks = 0;
    }
}

ff_result ff_offer_sample(ff_device *device, const float *sample, double label) {
    ff_state *state = &device->state;
    const double scaled = (label - FF_LABEL_MEAN) / FF_LABEL_SCALE;
    const int is_class = scaled >= 0 && scaled < FF_OUTPUTS && scaled == (int)scaled;
    if (!(FF_HAS_CLASSES ? is_class : fabs(scaled) <= (double)FARTHEST)) {
        return FF_BAD_LABEL;
    }
    for (size_t i = 0; i < FF_SAMPLE_SIZE; i++) {
        if (!(fabsf(sample[i]) <= (FF_IS_SCALED && !FF_OWN_FORWARD ? FARTHEST : 1e30f))) {
            return FF_BAD_ROW;
        }
    }
    if (device->filled) {
        return FF_BUSY;
    }
    const float target = (float)scaled;
    const float *outputs = outputs_of(device, state->parameters, sample);
    const float loss = loss_of(outputs, target);
    if (!isfinite(loss)) {
        return FF_DIVERGED;
    }
    score(state, outputs, target);
    keep_if_worthy(state, sample, target, priority_of(state, loss));
    state->arrivals++;
    state->counts[class_of(target)]++;
    return FF_OK;
}

ff_result ff_offer(ff_device *device, const double *row, double label) {
    const ff_result result = encode(device, row);
    return result == FF_OK ? ff_offer_sample(device, device->sample, label) : result;
}

/* ---- Directions ---- */

/* Fills the masks with the step whose first direction has this number. A layer's masks are one for
 * each unit, one for each input, and one for the biases. */
static void draw_step(ff_device *device, uint32_t first) {
    const ff_settings *settings = &device->state.settings;
    const words key = {settings->key[0], settings->key[1]};
    const words root = threefry(key, 0, 1);
    memset(device->masks, 0, sizeof device->masks);
    for (uint32_t direction = 0; direction < settings->directions; direction++) {
        const words stream = threefry(root, first + direction, 0);
        words bits = {0, 0};
        for (uint32_t sign = 0; sign < FF_SIGNS; sign++) {
            if (sign % 64 == 0) {
                bits = threefry(stream, sign / 64, 0);
            }
            const uint32_t bit = (sign % 64 < 32 ? bits.low : bits.high) >> sign % 32 & 1;
            device->masks[sign] = (uint16_t)(device->masks[sign] | bit << direction);
        }
    }
}

/* The sums of the first amounts under each pattern of signs, so that a parameter adds only the
 * rest. A small model keeps the table small, for the sake of the stack. */
#define TABLE_BITS (FF_PARAMETERS > 1000 ? 6u : 3u)

typedef struct {
    float table[1 << TABLE_BITS];
    const float *amounts;
    uint32_t tabled;
    uint32_t count;
} signed_sums;

static void tabulate(signed_sums *sums, const float *amounts, uint32_t count) {
    sums->amounts = amounts;
    sums->count = count;
    sums->tabled = count < TABLE_BITS ? count : TABLE_BITS;
    sums->table[0] = 0;
    for (uint32_t i = 0; i < sums->tabled; i++) {
        for (uint32_t signs = 0; signs < 1u << i; signs++) {
            sums->table[signs | 1u << i] = sums->table[signs] - amounts[i];
            sums->table[signs] += amounts[i];
        }
    }
}

/* The order of these additions is what keeps a device's model the same as the server's. */
static void move_row(float *row, size_t size, const signed_sums *sums, uint32_t of_unit,
                     const uint16_t *of_inputs, uint32_t first) {
    const float *rest = sums->amounts + sums->tabled;
    const float *end = sums->amounts + sums->count;
    const uint32_t tabled = sums->tabled;
    for (size_t i = 0; i < size; i++) {
        uint32_t signs = (of_unit ^ of_inputs[i]) >> first;
        float sum = sums->table[signs & ((1u << tabled) - 1)];
        signs >>= tabled;
        for (const float *amount = rest; amount < end; amount++, signs >>= 1) {
            sum += signs & 1 ? -*amount : *amount;
        }
        row[i] += sum;
    }
}

/* Moves the layers from `from` on by `count` amounts, along the step's directions from `first`. */
static void move_layers(const ff_device *device, size_t from, float *parameters,
                        const float *amounts, uint32_t first, uint32_t count) {
    const uint16_t *of_units = device->masks;
    signed_sums sums;
    tabulate(&sums, amounts, count);
    for (size_t layer = 0; layer < FF_LAYERS; layer++) {
        const size_t width = ff_widths[layer];
        const size_t units = ff_widths[layer + 1];
        const uint16_t *of_inputs = of_units + units;
        if (layer >= from) {
            for (size_t unit = 0; unit < units; unit++, parameters += width) {
                move_row(parameters, width, &sums, of_units[unit], of_inputs, first);
            }
            move_row(parameters, units, &sums, of_inputs[width], of_units, first);
            parameters += units;
        }
        of_units = of_inputs + width + 1;
    }
}

/* Applies the first `count` of the device's scalars to its model. */
static void replay(ff_device *device, uint32_t count) {
    ff_state *state = &device->state;
    const uint32_t directions = state->settings.directions;
    for (uint32_t done = 0; done + directions <= count; done += directions) {
        draw_step(device, state->version);
        move_layers(device, 0, state->parameters, device->scalars + done, 0, directions);
        state->version += directions;
    }
}

/* The product of some values with one direction's signs for them. */
static float along(const uint16_t *masks, uint32_t direction, const float *values, size_t count) {
    float sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += masks[i] >> direction & 1 ? -values[i] : values[i];
    }
    return sum;
}

/* The product of the model with a direction, which the L2 term needs. */
static float overlap(const ff_device *device, uint32_t direction) {
    const float *weights = device->state.parameters;
    const uint16_t *of_units = device->masks;
    float sum = 0;
    for (size_t layer = 0; layer < FF_LAYERS; layer++) {
        const size_t width = ff_widths[layer];
        const size_t units = ff_widths[layer + 1];
        const uint16_t *of_inputs = of_units + units;
        for (size_t unit = 0; unit < units; unit++) {
            const float row =
                along(of_inputs, direction, weights + unit * width, width) +
                along(of_inputs + width, direction, weights + units * width + unit, 1);
            sum += along(of_units + unit, direction, &row, 1);
        }
        weights += layer_size(layer);
        of_units = of_inputs + width + 1;
    }
    return sum;
}

/* ---- A round's own work ---- */

/* Moving the first layer by t along a direction adds t a (b . x) to its outputs, where a and b are
 * the direction's signs for its units and its inputs. So that layer needs no copy. */
static void move_first_outputs(const ff_device *device, size_t slot, uint32_t direction,
                               float amount, float *outputs) {
    const uint16_t *of_inputs = device->masks + FF_FIRST_UNITS;
    const float bias_input = 1;
    const float reach = along(of_inputs, direction, device->state.samples[slot], FF_INPUTS) +
                        along(of_inputs + FF_INPUTS, direction, &bias_input, 1);
    const float change = amount * reach;
    for (size_t unit = 0; unit < FF_FIRST_UNITS; unit++) {
        outputs[unit] += device->masks[unit] >> direction & 1 ? -change : change;
    }
}

static void move_copy(ff_device *device, const float *amounts, uint32_t first, uint32_t count) {
    move_layers(device, FF_OWN_FORWARD ? 0 : 1, device->copy, amounts, first, count);
}

/* The loss at the local point, moved by `amount` along a direction. A class's samples share its
 * arrivals as their weight, so that an even store does not skew the loss. */
static float local_loss(ff_device *device, uint32_t direction, float amount) {
    const ff_state *state = &device->state;
    const float back = -amount;
    float total = 0;
    float total_weight = 0;
    move_copy(device, &amount, direction, 1);
    for (size_t slot = 0; slot < state->stored; slot++) {
        const float label = state->labels[slot];
        const float weight = (float)state->counts[class_of(label)] / rivals_of(state, label);
        const float *outputs;
        if (FF_OWN_FORWARD) {
            outputs = outputs_of(device, device->copy, state->samples[slot]);
        } else {
            float *first = device->layer_outputs[0];
            memcpy(first, device->first_outputs[slot], sizeof device->first_outputs[slot]);
            move_first_outputs(device, slot, direction, amount, first);
            outputs = apply_later_layers(device, device->copy);
        }
        total += weight * loss_of(outputs, label);
        total_weight += weight;
    }
    move_copy(device, &back, direction, 1);
    return total / total_weight;
}

/* What a round tells besides its scalars: its first loss, and how many directions changed one. */
typedef struct {
    float loss;
    uint8_t informative;
} round_report;

/* Fills the device's scalars with so many local steps of FedRZO. The model stays as it is. */
static round_report work(ff_device *device, uint32_t steps, float step) {
    ff_state *state = &device->state;
    const ff_settings *settings = &state->settings;
    const uint32_t directions = settings->directions;
    const float epsilon = settings->radius / sqrtf(FF_PARAMETERS);
    round_report report = {0, 0};
    memcpy(device->copy, state->parameters + FF_FIRST_LAYER, FF_COPIED * sizeof(float));
    for (size_t slot = 0; slot < state->stored; slot++) {
        state->priorities[slot] -= settings->ageing;
        if (!FF_OWN_FORWARD) {
            apply_layer(0, state->parameters, state->samples[slot], device->first_outputs[slot]);
        }
    }
    for (uint32_t done = 0; done < steps; done++) {
        float *scalars = device->scalars + done * directions;
        draw_step(device, state->version + done * directions);
        const float loss = local_loss(device, 0, 0);
        report.loss = done ? report.loss : loss;
        for (uint32_t direction = 0; direction < directions; direction++) {
            float slope = (local_loss(device, direction, epsilon) - loss) / epsilon;
            report.informative = (uint8_t)(report.informative + (slope != 0));
            if (settings->l2 != 0) {
                slope += settings->l2 * (overlap(device, direction) + epsilon * FF_PARAMETERS / 2);
            }
            scalars[direction] = -step * slope / (float)directions;
        }
        move_copy(device, scalars, 0, directions);
        for (size_t slot = 0; !FF_OWN_FORWARD && slot < state->stored; slot++) {
            for (uint32_t direction = 0; direction < directions; direction++) {
                move_first_outputs(device, slot, direction, scalars[direction],
                                   device->first_outputs[slot]);
            }
        }
    }
    return report;
}

ff_result ff_learn_alone(ff_device *device, float step) {
    ff_state *state = &device->state;
    if (device->filled || !state->stored) {
        return device->filled ? FF_BUSY : FF_EMPTY;
    }
    if (state->run) {
        /* The model is about to leave its fleet's. */
        state->run = 0;
        state->version = 0;
        state->settings.key[0] ^= state->seed + state->arrivals;
    }
    const uint32_t steps = FF_MOST_SCALARS / state->settings.directions;
    const uint32_t count = steps * state->settings.directions;
    work(device, steps, step);
    for (uint32_t i = 0; i < count; i++) {
        if (!isfinite(device->scalars[i])) {
            return FF_DIVERGED;
        }
    }
    replay(device, count);
    return FF_OK;
}

/* ---- Starting, saving and restoring ---- */

/* It tells one model and one build's sizes from another's. */
#define STATE_SIGNATURE (FF_SIGNATURE ^ (uint32_t)sizeof(ff_state))

void ff_start(ff_device *device, uint32_t seed, ff_forward *forward, void *context) {
    const ff_settings alone = {{seed, 1}, 10, FF_RADIUS, FF_L2, FF_NOISE, FF_AGEING, FF_CROWDING};
    ff_state *state = &device->state;
    memset(device, 0, sizeof *device);
    device->forward = forward;
    device->context = context;
    state->format = STATE_FORMAT;
    state->signature = STATE_SIGNATURE;
    state->seed = seed;
    state->settings = alone;
    memcpy(state->parameters, ff_first_parameters, sizeof state->parameters);
}

ff_result ff_save(ff_device *device, const void **bytes) {
    if (device->filled) {
        return FF_BUSY;
    }
    device->state.saves++;
    device->state.checksum = crc32_of(&device->state, offsetof(ff_state, checksum));
    *bytes = &device->state;
    return FF_OK;
}

static int is_usable(uint32_t directions) {
    return directions >= 1 && directions <= MOST_DIRECTIONS;
}

#define SAVED(field) word_at((const uint8_t *)bytes + offsetof(ff_state, field))

ff_result ff_restore(ff_device *device, const void *bytes, size_t size) {
    if (size < sizeof(ff_state) || SAVED(format) != STATE_FORMAT ||
        SAVED(signature) != STATE_SIGNATURE ||
        SAVED(checksum) != crc32_of(bytes, offsetof(ff_state, checksum)) ||
        SAVED(stored) > FF_SLOTS || !is_usable(SAVED(settings.directions))) {
        return FF_DAMAGED;
    }
    if (SAVED(saves) < device->state.saves) {
        return FF_OLDER;
    }
    memmove(&device->state, bytes, sizeof(ff_state));
    device->filled = 0;
    return FF_OK;
}

/* ---- Frames: a kind, a number, a body and a checksum ---- */

enum { STATUS = 0xA1, TAKEN, SCORES, SCALARS };
enum { SETUP = 0xB1, REPLAY, CHECK, TRAIN, PIECE, REST, END, REFUSAL };
enum { HEAD_SIZE = 2, CHECKSUM_SIZE = 4 };
/* The flags of a status. */
enum { SLEEPS = 1, IN_PIECES = 2 };

static uint8_t *put(uint8_t *end, const void *value, size_t size) {
    memcpy(end, value, size);
    return end + size;
}

static uint8_t *put_word(uint8_t *end, uint32_t word) {
    return put(end, &word, sizeof word);
}

static size_t sealed(uint8_t *frame, uint8_t kind, uint8_t number, uint8_t *end) {
    frame[0] = kind;
    frame[1] = number;
    return (size_t)(put_word(end, crc32_of(frame, (size_t)(end - frame))) - frame);
}

static uint8_t *put_scores(uint8_t *end, const ff_state *state) {
    end = put_word(end, state->arrivals);
    *end++ = state->scored >= SCORE_BLOCK ? SCORE_BLOCK : 0;
    return put(end, &state->told_marks, sizeof state->told_marks);
}

static size_t status(const ff_device *device, uint8_t number, uint8_t *frame) {
    const ff_state *state = &device->state;
    uint8_t *end = frame + HEAD_SIZE;
    *end++ = PROTOCOL;
    *end++ = (uint8_t)((device->sleeps ? SLEEPS : 0) | (device->filled ? IN_PIECES : 0));
    end = put_word(end, FF_SIGNATURE);
    end = put_word(end, state->run);
    end = put_word(end, state->version);
    end = put_word(end, device->filled ? device->filled : ff_checksum(device));
    return sealed(frame, STATUS, number, put_scores(end, state));
}

size_t ff_greet(ff_device *device, uint8_t frame[FF_FRAME_SIZE]) {
    return status(device, 0, frame);
}

static void take_setup(ff_device *device, const uint8_t *body, size_t size) {
    ff_state *state = &device->state;
    if (size < sizeof(ff_settings) ||
        !is_usable(word_at(body + offsetof(ff_settings, directions)))) {
        return;
    }
    const uint32_t run = crc32_of(body, sizeof(ff_settings)) | 1;
    if (run != state->run) {
        memcpy(&state->settings, body, sizeof(ff_settings));
        state->run = run;
        state->arrivals = state->arrivals < EARLIER_ROWS ? state->arrivals : EARLIER_ROWS;
        state->version = ff_checksum(device) == FF_FIRST_CHECKSUM ? 0 : NO_VERSION;
    }
}

/* The body is the version of the model, the place of the piece, and its parameters. */
static int take_piece(ff_device *device, const uint8_t *body, size_t size) {
    if (size < 12) {
        return 0;
    }
    const uint32_t version = word_at(body);
    const uint32_t place = word_at(body + 4);
    const uint32_t count = (uint32_t)(size - 8) / 4;
    const int follows = place == device->filled && version == device->state.version;
    if (!(place == 0 || follows) || count > FF_PARAMETERS - place) {
        return 0;
    }
    memcpy(device->state.parameters + place, body + 8, 4 * count);
    device->state.version = version;
    device->filled = (place + count) % FF_PARAMETERS;
    return 1;
}

/* The body is the version to start from, `skipped` bytes of other fields, and the scalars. */
static int take_scalars(ff_device *device, const uint8_t *body, size_t size, size_t skipped) {
    const ff_state *state = &device->state;
    if (size < 4 + skipped || device->filled || !state->run || word_at(body) != state->version) {
        return 0;
    }
    const uint32_t count = (uint32_t)(size - 4 - skipped) / 4;
    if (count > FF_MOST_SCALARS || count % state->settings.directions) {
        return 0;
    }
    memcpy(device->scalars, body + 4 + skipped, 4 * count);
    replay(device, count);
    return 1;
}

/* The field after the version is the checksum that the model must then have. */
static int catch_up(ff_device *device, const uint8_t *body, size_t size, size_t skipped) {
    if (!take_scalars(device, body, size, skipped)) {
        return 0;
    }
    if (ff_checksum(device) != word_at(body + 4)) {
        device->state.version = NO_VERSION;
        return 0;
    }
    return 1;
}

static size_t train(ff_device *device, const uint8_t *body, uint8_t number, uint8_t *reply) {
    const ff_state *state = &device->state;
    const uint32_t steps = body[12];
    uint32_t count = steps * state->settings.directions;
    round_report report = {0, 0};
    float step;
    memcpy(&step, body + 8, sizeof step);
    if (state->stored && count <= FF_MOST_SCALARS) {
        report = work(device, steps, step);
    } else {
        count = 0;
    }
    uint8_t *end = put_word(reply + HEAD_SIZE, state->arrivals);
    end = put(end, &report.loss, sizeof report.loss);
    *end++ = report.informative;
    return sealed(reply, SCALARS, number, put(end, device->scalars, 4 * count));
}

size_t ff_receive(ff_device *device, const uint8_t *frame, size_t size,
                  uint8_t reply[FF_FRAME_SIZE]) {
    if (size < HEAD_SIZE + CHECKSUM_SIZE || size > FF_FRAME_SIZE ||
        word_at(frame + size - CHECKSUM_SIZE) != crc32_of(frame, size - CHECKSUM_SIZE)) {
        return 0;
    }
    const uint8_t number = frame[1];
    const uint8_t *body = frame + HEAD_SIZE;
    size -= HEAD_SIZE + CHECKSUM_SIZE;
    device->news = FF_IN_RUN;
    switch (frame[0]) {
    case SETUP:
        take_setup(device, body, size);
        break;
    case PIECE:
        if (take_piece(device, body, size)) {
            return sealed(reply, TAKEN, number, reply + HEAD_SIZE);
        }
        break;
    case REPLAY:
        if (take_scalars(device, body, size, 0)) {
            return sealed(reply, TAKEN, number, reply + HEAD_SIZE);
        }
        break;
    case CHECK:
        if (catch_up(device, body, size, 4)) {
            return sealed(reply, SCORES, number, put_scores(reply + HEAD_SIZE, &device->state));
        }
        break;
    case TRAIN:
        if (catch_up(device, body, size, 9)) {
            return train(device, body, number, reply);
        }
        break;
    case REST:
        device->news = FF_MAY_SLEEP;
        return 0;
    case END:
        device->news = FF_RUN_ENDED;
        break;
    case REFUSAL:
        device->news = FF_REFUSED;
        return 0;
    default:
        /* It may be a later server's, or this device's own on a line that echoes. */
        return 0;
    }
    return status(device, number, reply);
}

/* ---- A serial line ---- */

enum { SLIP_END = 0xC0, SLIP_ESCAPE = 0xDB, SLIP_ESCAPED_END, SLIP_ESCAPED_ESCAPE };

size_t ff_serial_take(ff_serial *line, uint8_t byte) {
    const int escaped = line->escaped;
    const size_t size = line->size;
    line->escaped = byte == SLIP_ESCAPE;
    if (byte == SLIP_END) {
        line->size = 0;
        return size;
    }
    /* A frame that is too long loses its end, and then fails its checksum. */
    if (!line->escaped && size < FF_FRAME_SIZE) {
        const uint8_t meant = byte == SLIP_ESCAPED_END ? SLIP_END : SLIP_ESCAPE;
        line->frame[line->size++] = escaped ? meant : byte;
    }
    return 0;
}

void ff_serial_send(const uint8_t *frame, size_t size, void (*write)(uint8_t byte)) {
    write(SLIP_END);
    for (size_t i = 0; i < size; i++) {
        if (frame[i] == SLIP_END || frame[i] == SLIP_ESCAPE) {
            write(SLIP_ESCAPE);
            write(frame[i] == SLIP_END ? SLIP_ESCAPED_END : SLIP_ESCAPED_ESCAPE);
        } else {
            write(frame[i]);
        }
    }
    write(SLIP_END);
}
